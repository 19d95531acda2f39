"""Measures of tokens that need no recognizer: ABX, probes, boundaries and the scorecard."""
