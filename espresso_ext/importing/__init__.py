"""Making a data dir of a corpus, in whatever layout its owner keeps it."""
