"""Corpora as Kaldi's data dirs: their tables, their audio and their transcripts.

Read `datadir` first, then `tables` for its files and `audio` for an utterance's samples, which `samples` checks.
`text` turns a transcript into words. `manifests` and `tsv` are lhotse's and fairseq's lists of utterances.
`tools/` makes data dirs from other data dirs, `held_out/` keeps dev and test out of training, and `corpora/` serves
the recipes of public corpora.
"""
