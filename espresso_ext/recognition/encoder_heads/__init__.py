"""The transcripts that a pretrained model gives by itself, with its CTC head or with Whisper's decoder."""
