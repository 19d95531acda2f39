"""The encoder networks, with one file for each family."""
