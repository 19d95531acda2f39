"""Forced alignment from matrices of acoustic scores, to the frames of each word's phones."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espresso_ext.data.tables import read_table, write_table
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.lang import SILENCE, Lang, unmarked
from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.kaldi.programs import quote
from espresso_ext.lm.arpa import UNKNOWN
from espresso_ext.lm.lexicon import Lexicon
from espresso_ext.runtime.files import read_lines

_BEAMS = "--beam=200 --retry-beam=1000"
"""A chunk's graph is small, and a narrow beam loses the right path when the models are weak."""


class Phone(NamedTuple):
    name: str
    first: int
    stop: int
    """Its first frame, and one past its last."""


def lang_lexicon(lang: Lang) -> Lexicon:
    """The pronunciations that the lang dir was made from."""
    lexicon: Lexicon = {}
    for _, line in read_lines(lang.path / "phones/align_lexicon.txt"):
        word, _, *phones = line.split()
        if word not in ("<eps>", UNKNOWN):
            lexicon.setdefault(word, []).append(tuple(map(unmarked, phones)))
    return lexicon


def force_align(
    gmm: Gmm, lang: Lang, texts: list[list[str]], scores: Iterable[np.ndarray], scratch: Path
) -> list[list[list[Phone]]]:
    """For each text and its scaled [T, pdfs] scores, the phones of each word. A text that does not fit gets none."""
    keys, numbers, model = [f"{n:09d}" for n in range(len(texts))], lang.words(), quote(gmm.model)
    write_table(
        scratch / ".text.1", {k: " ".join(map(numbers.__getitem__, t)) for k, t in zip(keys, texts, strict=True)}
    )
    # The aligner exits 1 if it could align nothing.
    script = f"""cd {quote(scratch)} && JOB=1 && {{
{lang.compile_graphs(quote(gmm.tree), model)} &&
{{ align-compiled-mapped {_BEAMS} {gmm.transition_scale} {gmm.self_loop_scale} --acoustic-scale=1 {model} \\
  ark,s,cs:.graphs.1 ark:- ark:.ali || [ $? = 1 ]; }} &&
ali-to-phones --write-lengths=true {model} ark:.ali ark,t:.phones; }}"""
    write_matrices(f"ark:| {script}", zip(keys, scores, strict=True))
    names = {number: phone for phone, number in read_table(lang.path / "phones.txt", "phone number").items()}
    found = read_table(scratch / ".phones", "key phones...")
    return [list(_words(found[key], names)) if key in found else [] for key in keys]


def _words(line: str, names: dict[str, str]) -> Iterator[list[Phone]]:
    """Group the `phone frames ;` pairs by their word-position marks. The silence between words has no mark."""
    frame, word = 0, list[Phone]()
    for number, length in map(str.split, line.split(";")):
        name, first, frame = names[number], frame, frame + int(length)
        if name == f"{SILENCE}_I":  # Such as CTC's blank between two equal letters.
            word[-1] = word[-1]._replace(stop=frame)
        elif name != unmarked(name):
            word.append(Phone(unmarked(name), first, frame))
        if name.endswith(("_E", "_S")):
            yield word
            word = []
