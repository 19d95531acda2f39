"""Audio to words, with a finished experiment.

packing.py gathers what stage 8 scored into one folder, which recognizer.py loads. That finds the speech with
activity.py and searches the graph with decoder.py. captions.py writes the words as subtitles.
encoder_heads/ stands apart: it gives the transcripts of a pretrained model's own head.
"""
