"""Audio to words, with a finished experiment.

packing.py gathers what stage 8 scored into one folder, which recognizer.py loads. That finds the speech with
activity.py and searches the graph with decoding/. new_words.py and new_lm.py change its vocabulary and its LM.
captions.py writes the words as subtitles.
encoder_heads/ stands apart: it gives the transcripts of a pretrained model's own head.
"""
