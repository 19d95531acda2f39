"""Tables and plots of results.

`page` writes the report on a work dir's `systems`, with some `examples`. `scorecard` writes the comparison of token
sets, with the WERs that `token_systems` finds. Both fill a template in `rendering`, with `plots`. `alignment` draws
the examples' pictures, and that of align_text.py.
"""
