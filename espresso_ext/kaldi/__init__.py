"""The only code that runs Kaldi programs."""
