"""Text and audio to times: aligning transcripts, and cutting long recordings into utterances.

The two steps are align_text.py and segmentation.py. Both call corpus.py, which reads the words and sentences
(transcript.py) and finds each word's pronunciation (spelling.py). A network (models.py) gives the probability of each
letter or phone in each frame (posteriors.py). aligner.py then aligns with those alone: placing.py takes the recording
in windows that end at anchors (anchors.py), and viterbi.py searches each window.
"""
