"""Corpora: data dirs, audio, text and lexicons."""
