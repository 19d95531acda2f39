"""Writing another recognizer's text as the references are written, so that only its real errors count."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import kaldialign
import numpy as np

from espresso_ext.data.text import Normalizer
from espresso_ext.runtime.values import DOTLESS_I_LANGUAGES
from espresso_ext.scoring.readings import readings

Choices = list[list[str]]
"""The word sequences that one piece of text may stand for."""

_GAP = " "


class Respeller:
    """Spells out numbers, drops punctuation, and takes the letter case of the references."""

    def __init__(self, references: Iterable[list[str]], language: str) -> None:
        self._language = language
        self._has_dotless_i = language in DOTLESS_I_LANGUAGES
        self._normalize = Normalizer(language if self._has_dotless_i else True)
        words = list(chain.from_iterable(references))
        self._is_upper = 2 * sum(map(str.isupper, words)) > len(words)

    def __call__(self, text: str, reference: list[str]) -> list[str]:
        """The words to score. A word that differs from the reference's only in case or punctuation is spelt like it."""
        parts = [self._normalize(word) for word in reference]
        plain = list(chain.from_iterable(parts))
        pieces = [[self._normalize(each) for each in piece] for piece in readings(text, self._language)]
        pairs = iter(kaldialign.align(plain, closest_reading(pieces, plain), _GAP))
        words: list[str] = []
        for written, own_parts in zip(reference, parts, strict=True):
            inserted, heard = _take_aligned(pairs, len(own_parts))
            words += map(self._cased, inserted)
            words += [written] if heard and heard == own_parts else map(self._cased, heard)
        return words + [self._cased(word) for _, word in pairs]

    def _cased(self, word: str) -> str:
        if not self._is_upper:
            return word
        return (word.replace("i", "\u0130") if self._has_dotless_i else word).upper()


def _take_aligned(pairs: Iterator[tuple[str, str]], count: int) -> tuple[list[str], list[str]]:
    """The hypothesis's words before the next `count` words of the reference, and those that are aligned with them."""
    before: list[str] = []
    within: list[str] = []
    taken = 0
    while taken < count:
        said, heard = next(pairs)
        taken += said != _GAP
        if heard != _GAP:
            (within if taken else before).append(heard)
    return before, within


def closest_reading(pieces: Sequence[Choices], reference: list[str]) -> list[str]:
    """One choice for each piece, such that the whole has the fewest errors. Ties go to the earlier choice.

    NIST's sclite treats alternative spellings in the same way.
    """
    if all(len(choices) == 1 for choices in pieces):
        return [word for [words] in pieces for word in words]
    said, nothing_heard = np.array(reference, object), np.arange(len(reference) + 1)
    # rests[k][j] is the least distance from the last k pieces to the last j words of the reference.
    rests = [nothing_heard]
    for choices in reversed(pieces[1:]):
        rests.append(np.min([_extend(rests[-1], words[::-1], said[::-1]) for words in choices], axis=0))
    chosen, distances = [], nothing_heard
    for choices, rest in zip(pieces, reversed(rests), strict=True):
        extended = [_extend(distances, words, said) for words in choices]
        best = int(np.argmin([(each + rest[::-1]).min() for each in extended]))
        chosen += choices[best]
        distances = extended[best]
    return chosen


def _extend(distances: np.ndarray, words: list[str], reference: np.ndarray) -> np.ndarray:
    """Given a hypothesis's edit distance to each prefix of the reference, the distances after these further words."""
    steps = np.arange(len(distances))
    for word in words:
        best = distances + 1
        best[1:] = np.minimum(best[1:], distances[:-1] + (reference != word))
        distances = np.minimum.accumulate(best - steps) + steps  # This allows for deletions.
    return distances
