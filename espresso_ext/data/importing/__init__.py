"""A corpus as its owner keeps it, to a data dir."""
