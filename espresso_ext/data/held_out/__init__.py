"""The rule against leaks: what is in dev or test does not get into an LM, a quantizer or a model.

`sentences` recognises held-out data by its text, and `recordings` by its audio.
"""
