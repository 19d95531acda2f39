"""Measures of tokens that need no recognizer.

`sample` reads some utterances' codes, and measures them with `information` and `probe`. `measure` does that for one
store, and adds the reconstruction error and the stability under noise. `scorecard` does it for several `token_sets` on
the same utterances of a `corpus`, and adds `boundaries` and `abx`, which compares `items` by `dtw`.
"""
