"""Acoustic models, in plain torch.

`inputs` opens the tokens or features, `resampling` brings them to 20 ms, and `targets` pairs them with what is learnt.
`networks/` maps them to outputs, and `objectives/` holds the losses, with LF-MMI's arithmetic in `lfmmi` and `hmm/`.
`model` is the trained final.pt. `ensemble` computes its scores, and `posteriors` writes them for Kaldi's decoder.
"""
