"""Audio to codes: an encoder and a quantizer, run together.

tokenizer.py has the Python API, and finds a quantizer's encoder. tokenizing.py writes a store of tokens from audio.
"""
