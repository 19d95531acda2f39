"""The rule against leaks: what is in dev or test does not get into an LM, a quantizer or a model.

`sentences` recognises held-out data by its text, and `recordings` by its audio, with the help of `copies` and `sounds`.
`speakers` says whether voices are shared. `stores/held_out.py` applies the rule to features and tokens.
"""
