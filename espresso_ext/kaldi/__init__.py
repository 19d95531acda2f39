"""Kaldi's files, and the pipes of its programs. `programs` has the rules that all the pipes follow.

Stage 2 runs `lang`, `mfcc`, `gmm`, `align` and `graph`. For LF-MMI, `chain` adds a tree and graphs, which `fst` reads.
For CTC, `ctc` makes a lang dir of letters that has its own tree, and `graph` follows at once.
Stage 7 runs `decode`, then `rescore` with `nbest`. `lattices` and `ctm` take the best words from the result.
`alignments` and `phones` read alignments, and `matrices` writes scores. `hmms` reads models and trees for recognition/.
"""
