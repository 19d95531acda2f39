"""Features, tokens and alignments on disk, in our layout and in those of other tools."""
