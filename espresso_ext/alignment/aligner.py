"""Aligning one transcript with the posteriors of its recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from more_itertools import split_before

from espresso_ext.alignment.placing import Placed, place
from espresso_ext.alignment.posteriors import ANY_UNIT, FIRST_UNIT, FRAME_OFFSET, Posteriors
from espresso_ext.alignment.spelling import Token
from espresso_ext.alignment.viterbi import Word
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.kaldi.lang import NOISE
from espresso_ext.recognition.activity import Span

_CTC_MARGIN = 0.08
"""CTC marks one moment of each letter. A word begins and ends this many seconds beyond its letters, if it has room."""
_LEAST_SPEECH = 25.0
"""Between two words, a pause must score this much less than the best units for there to be speech without text."""


@dataclass
class AlignedWord:
    token: Token
    phones: list[Interval] = field(default_factory=list)
    """It is empty if the word was given no place."""
    confidence: float = 0.0
    """The mean of its phones' confidences. A piece of it that has no place counts as a 0."""

    @property
    def interval(self) -> Interval:
        return Interval(self.phones[0].start, self.phones[-1].end, self.token.written.spelling)


class Alignment(NamedTuple):
    words: list[AlignedWord]
    untranscribed: list[Span]
    """Speech for which the transcript has no words."""

    def sentences(self) -> Iterator[list[AlignedWord]]:
        return split_before(self.words, lambda word: word.token.written.starts_sentence)


def align(tokens: Sequence[Token], posteriors: Posteriors, units: Sequence[str], start: float) -> Alignment:
    """`units` names the posteriors' letters or phones, and `start` is the time of their first frame."""
    names = {ANY_UNIT: NOISE, **dict(enumerate(units, FIRST_UNIT))}
    columns = {name: column for column, name in names.items()}
    words = [
        Word([[columns[unit] for unit in each] for each in piece], token.written.starts_sentence and not number)
        for token in tokens
        for number, piece in enumerate(token.pieces)
    ]
    placed = place(words, posteriors)

    def seconds(frame: float) -> float:
        return round(start + FRAME_OFFSET + frame * posteriors.frame_shift, 3)

    phones, confidences = dict[int, list[Interval]](), {each.position: each.confidences for each in placed}
    for each, edges in zip(placed, _edges(placed, posteriors), strict=True):
        for unit, (first, stop) in zip(each.units, pairwise(edges), strict=True):
            phones.setdefault(each.position, []).append(Interval(seconds(first), seconds(stop), names[unit.column]))
    aligned = []
    for token, (first, stop) in zip(tokens, pairwise([0, *accumulate(len(t.pieces) for t in tokens)]), strict=True):
        confidence = fmean(value for piece in range(first, stop) for value in confidences.get(piece, [0]))
        own = [phone for piece in range(first, stop) for phone in phones.get(piece, [])]
        aligned.append(AlignedWord(token, own, round(confidence, 3)))
    return Alignment(aligned, [Span(*map(seconds, each)) for each in _untranscribed(placed, posteriors)])


def _edges(placed: list[Placed], posteriors: Posteriors) -> Iterator[list[float]]:
    """For each word, the frames at which its units begin, and then its end."""
    most = _CTC_MARGIN / posteriors.frame_shift if posteriors.is_ctc else 0
    margins = (min((stop - first) / 2, most) for first, stop in _gaps(placed, posteriors))
    for each, (before, after) in zip(placed, pairwise(margins), strict=True):
        first, *others = (unit.first for unit in each.units)
        yield [first - before, *others, each.units[-1].stop + after]


def _gaps(placed: list[Placed], posteriors: Posteriors) -> Iterator[tuple[int, int]]:
    """The frames before each word, and after the last."""
    ends, starts = [each.units[-1].stop for each in placed], [each.units[0].first for each in placed]
    return zip([0, *ends], [*starts, len(posteriors.values)], strict=True)


def _untranscribed(placed: list[Placed], posteriors: Posteriors) -> Iterator[tuple[int, int]]:
    speech = posteriors.speech()
    for first, stop in _gaps(placed, posteriors):
        if speech[first:stop].sum() >= _LEAST_SPEECH:
            frames = first + np.flatnonzero(speech[first:stop])
            yield int(frames[0]), int(frames[-1]) + 1
