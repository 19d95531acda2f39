"""Scores, measures of tokens, sweeps and the report."""
