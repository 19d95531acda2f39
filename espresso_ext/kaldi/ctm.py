"""Words with their times and confidences."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from espresso_ext.kaldi.programs import quote
from espresso_ext.lm.letters import whole_words

WORD_ALIGNERS = {"word_boundary.int": "lattice-align-words", "align_lexicon.int": "lattice-align-words-lexicon"}
"""Kaldi's word aligners, by the file in a lang dir's `phones` that each needs. The first needs word-position phones."""


class Word(NamedTuple):
    word: str
    start: float
    duration: float
    confidence: float

    @property
    def end(self) -> float:
        return round(self.start + self.duration, 2)

    def shifted(self, seconds: float) -> "Word":
        return self._replace(start=round(self.start + seconds, 2))

    def line(self, recording: str) -> str:
        return f"{recording} 1 {self.start:.2f} {self.duration:.2f} {self.word} {self.confidence:.2f}"


def copy_word_aligner(source: Path, target: Path) -> None:
    """Copy the file that a word aligner needs, from a lang dir, a graph dir or a decode dir."""
    files = (folder / name for name in WORD_ALIGNERS for folder in (source, source / "phones"))
    if file := next(filter(Path.exists, files), None):
        shutil.copyfile(file, target / file.name)


def ctm_pipe(folder: Path, model: Path, lm_weight: float, penalty: float, frame_shift: float) -> str:
    """The shell pipe from lattices to the best path's CTM, with words as numbers. `folder` has an aligner's file.

    A confidence is the word's posterior in the lattice.
    """
    aligners = [
        f"{program} {quote(folder / name)}" for name, program in WORD_ALIGNERS.items() if (folder / name).exists()
    ]
    # An aligner exits 1 if every lattice ends mid-word. It still writes them, and Kaldi's own scripts go on too.
    align = f"{{ {aligners[0]} {quote(model)} ark:- ark:- || [ $? = 1 ]; }} |\n  " if aligners else ""
    return f"""lattice-add-penalty --word-ins-penalty={penalty} ark:- ark:- |
  lattice-scale --acoustic-scale={1 / lm_weight} ark:- ark:- | lattice-prune --beam=8 ark:- ark:- |
  {align}lattice-to-ctm-conf --decode-mbr=false --frame-shift={frame_shift} ark:- -"""


def parse_ctm(lines: Iterable[str], words: dict[str, str]) -> dict[str, list[Word]]:
    """Each utterance's words in a CTM. `words` maps a word's number to its spelling."""
    found: dict[str, list[Word]] = {}
    for utterance, _, start, duration, number, confidence in map(str.split, lines):
        found.setdefault(utterance, []).append(
            Word(words[number], float(start), float(duration), min(float(confidence), 1))
        )
    return {utterance: list(join_spelt_words(labels)) for utterance, labels in found.items()}


def join_spelt_words(labels: list[Word]) -> Iterator[Word]:
    """A word that was spelt has the confidence of its least sure letter."""
    for word, span in whole_words([label.word for label in labels]):
        pieces = labels[span]
        duration = round(pieces[-1].start + pieces[-1].duration - pieces[0].start, 3)
        yield Word(word, pieces[0].start, duration, min(piece.confidence for piece in pieces))
