"""Word error rates, and measures of tokens."""
