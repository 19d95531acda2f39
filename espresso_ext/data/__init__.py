"""Corpora: Kaldi data dirs, audio and transcripts."""
