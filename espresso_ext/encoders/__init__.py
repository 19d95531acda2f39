"""Pretrained speech encoders, which turn audio into frames of features."""
