"""Features, tokens and alignments on disk, in our layout and in those of other tools.

Read spec.py, which says what the frames are, and base.py, the interface of a store. arrays.py is our own format, and
filling.py writes it from parallel jobs. opening.py opens any path, with layouts/ and describing.py for other tools'
files. convert.py writes those, with details.py and shorten.py. held_out.py keeps dev and test out of training.
"""
