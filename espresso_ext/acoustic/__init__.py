"""Acoustic models, in plain torch."""
