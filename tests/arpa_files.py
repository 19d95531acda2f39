"""Small ARPA files for the tests."""

import tempfile
from pathlib import Path

from espresso_ext.lm.mixture import write_lm


def arpa(sentences, vocabulary, order, min_count=1):
    """The lines of the LM that train_lm.py would write."""
    with tempfile.TemporaryDirectory() as folder:
        write_lm(file := Path(folder, "lm.arpa"), sentences, set(vocabulary), order, min_count)
        return file.read_text("utf-8").removesuffix("\n").split("\n")
