"""Audio to words, with a trained experiment."""
