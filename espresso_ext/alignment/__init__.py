"""Text and audio to times: aligning transcripts, and cutting long recordings into utterances.

The two steps are align_text.py and segmentation.py. Both call corpus.py, which finds the experiment's models
(models.py) and each word's pronunciation (spelling.py, arpabet.py). aligner.py then aligns, and lists its own parts.
"""
