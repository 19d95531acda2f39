"""Acoustic scores to timed words, inside this process and without Kaldi's programs.

decoder.py runs the others in order. search.py searches the graph, and gives a lattice of word_lattice.py. ngrams.py has
the LMs that rescore it, and word_times.py finds the frames of the best words. splicing.py adds words to a graph.
"""
