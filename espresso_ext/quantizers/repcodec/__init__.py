"""RepCodec (Huang, Meng and Ko, 2024): a convolutional encoder and decoder around residual codebooks.

shape.py lists its layers, and config.py reads them from a YAML file. network.py runs them, training.py fits them, and
quantizer.py puts them behind the interface of a quantizer.
"""
