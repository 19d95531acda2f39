"""Timed annotations of a recording: Praat TextGrids, ELAN files and subtitles.

Read `tiers` first. `reading` makes tiers of a file, through `textgrid`, `elan` or `subtitles`. `utterances` cuts
recordings by them, and asks `choosing` which tiers are speech and `speakers` who speaks. `channels` finds each
speaker's microphone. `writing` and `naming` go the other way, from tiers to files.
"""
