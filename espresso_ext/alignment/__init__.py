"""Text and audio to times: aligning transcripts, and cutting long recordings into utterances."""
