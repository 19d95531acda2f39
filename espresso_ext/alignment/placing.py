"""Placing a text of any length in its frames, by searching one short window after another.

Each window ends at an anchor, and begins a few well-heard words before the end of the last window's path. So an anchor
that agrees only by chance does no harm, and a missing chapter does not scatter the words around it.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from espresso_ext.alignment.anchors import find_anchors
from espresso_ext.alignment.posteriors import FIRST_UNIT, Posteriors
from espresso_ext.alignment.viterbi import Unit, Word, best_path

_STEP_SECONDS, _STEP_WORDS = 20, 75
"""A window ends about this far beyond the last one, and is at most three times as large."""
_WORDS_AGAIN, _WELL_HEARD = 3, 0.5
"""The path is searched again from so many words before its end that have this confidence."""
_FEWEST_WORDS, _SHARE_OF_USUAL = 3, 0.25
"""A sentence of so many words was not spoken if their median confidence is below this share of all words' median."""
_SHORTEST_PHONE = 0.02


class Placed(NamedTuple):
    position: int
    units: list[Unit]
    confidences: list[float]
    """There is one for each unit."""

    @property
    def confidence(self) -> float:
        return fmean(self.confidences)


class _Point(NamedTuple):
    frame: int
    position: int


def place(words: Sequence[Word], posteriors: Posteriors) -> list[Placed]:
    """The words that were spoken, in order."""
    step, placed = _Point(round(_STEP_SECONDS / posteriors.frame_shift), _STEP_WORDS), list[Placed]()

    def moved(point: _Point, steps: int) -> _Point:
        """It goes on to the start of a sentence, if one is near. A part of one would fit other speech too easily."""
        frame, position = (max(at + steps * size, 0) for at, size in zip(point, step, strict=True))
        near = range(position, min(position + step.position // 2, len(words)))
        return _Point(frame, next((each for each in near if words[each].starts_sentence), position))

    for stop in _stops([*_anchors(words, posteriors), _Point(len(posteriors.values), len(words))], step, moved):
        start = _back_up(placed, moved(stop, -3))
        path = best_path(words[start.position : stop.position], posteriors, slice(start.frame, stop.frame))
        for position, units in path.items():
            placed.append(Placed(start.position + position, units, [posteriors.confidence(*unit) for unit in units]))
    return _borne_out(placed, words, posteriors.least_confidence)


def _borne_out(placed: list[Placed], words: Sequence[Word], least: float) -> list[Placed]:
    """Drop the sentences that are heard far worse than most words. An unsure network lets any text fit some speech."""
    numbers = list(accumulate(int(word.starts_sentence) for word in words))
    least = max(least, _SHARE_OF_USUAL * median([each.confidence for each in placed] or [0]))
    sentences = (list(group) for _, group in groupby(placed, lambda each: numbers[each.position]))
    return [
        each
        for sentence in sentences
        if len(sentence) < _FEWEST_WORDS or median(it.confidence for it in sentence) >= least
        for each in sentence
    ]


def _back_up(placed: list[Placed], earliest: _Point) -> _Point:
    """Take the last words off `placed`, and return the point after those that remain."""
    wanted = _WORDS_AGAIN
    while placed:
        position, units, _ = placed[-1]
        if not wanted or units[0].first < earliest.frame or position < earliest.position:
            return _Point(max(units[-1].stop, earliest.frame), max(position + 1, earliest.position))
        wanted -= placed.pop().confidence >= _WELL_HEARD
    return earliest


def _anchors(words: Sequence[Word], posteriors: Posteriors) -> list[_Point]:
    """A unit that repeats counts once, in the text and in the speech."""
    best = np.where(posteriors.speech() > 0, posteriors.values[:, FIRST_UNIT:].argmax(1) + FIRST_UNIT, 0)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    is_long = np.diff(starts, append=len(best)) >= (
        1 if posteriors.is_ctc else _SHORTEST_PHONE / posteriors.frame_shift
    )
    heard = ((int(best[frame]), int(frame)) for frame in starts[is_long] if best[frame])
    written = ((unit, position) for position, word in enumerate(words) for each in word.variants[:1] for unit in each)
    text, speech = ([next(run) for _, run in groupby(units, itemgetter(0))] for units in (written, heard))
    pairs = find_anchors([unit for unit, _ in text], [unit for unit, _ in speech])
    return [_Point(speech[column][1], text[row][1]) for row, column in pairs]


def _stops(anchors: list[_Point], step: _Point, moved: Callable[[_Point, int], _Point]) -> Iterator[_Point]:
    """Where the windows end. Of a long stretch with no anchor, only the beginning and the end are searched."""
    last = _Point(0, 0)
    for anchor, following in pairwise([last, *anchors]):
        if following.frame > last.frame + step.frame or following.position > last.position + step.position:
            if anchor != last:
                yield (last := anchor)
            if (reach := _Point(*map(min, moved(anchor, 2), following))) != following:
                yield reach
    yield anchors[-1]
