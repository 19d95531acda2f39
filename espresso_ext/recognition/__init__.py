"""Audio to words: `Recognizer`, and the transcripts of an encoder's own head."""
