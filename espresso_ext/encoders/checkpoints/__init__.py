"""An encoder's files. Read kinds.py, which lists the model types, and then checkpoint.py, which opens a model.

hub.py downloads it, transformers_files.py and fairseq_files.py read it, and fingerprints.py identifies its weights.
"""
