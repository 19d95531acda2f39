"""The ABX error: how often an item X is closer to an item B of another phone than to an item A of its own phone.

A and B have one speaker. X has the same one in the test within speakers, and another in the test across speakers.
Two items are as far apart as the mean distance of the frames along their DTW path.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from espresso_ext.token_metrics.dtw import Distance, Sequences, warp
from espresso_ext.token_metrics.items import Item

CONDITIONS = ("within", "across")
_MAX_SPEAKER_PAIRS, _MAX_FOLDS, _SPEAKERS_FOR_FOLDS = 45, 20, 10


@dataclass(frozen=True)
class Estimate:
    """An error rate in percent, and the same rate with each fold of the items left out in turn."""

    value: float
    without_fold: np.ndarray

    def interval(self) -> tuple[float, float] | None:
        """The jackknife's 95% interval. None if there are too few items to leave any out."""
        from scipy.special import stdtrit

        folds = len(self.without_fold)
        if folds < 2 or np.isnan(self.without_fold).any():
            return None
        margin = float(stdtrit(folds - 1, 0.975) * np.sqrt((folds - 1) * self.without_fold.var()))
        return self.value - margin, self.value + margin

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference between two token sets on the same items. If its `interval` holds 0, it may be noise."""
        return Estimate(self.value - other.value, self.without_fold - other.without_fold)


class AbxTest:
    """The triplets of a list of items. A cell is those with the same phones and speakers of A, B and X."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.speakers, speaker_of = np.unique([item.speaker for item in items], return_inverse=True)
        self.phones, self._phone_of = np.unique([item.phone for item in items], return_inverse=True)
        self._members = [np.flatnonzero(speaker_of == speaker) for speaker in range(len(self.speakers))]
        self.pairs = _speaker_pairs(len(self.speakers))
        self.folds_are_speakers = len(self.speakers) >= _SPEAKERS_FOR_FOLDS
        _, utterance_of = np.unique([item.utterance for item in items], return_inverse=True)
        folds = (speaker_of if self.folds_are_speakers else utterance_of) % _MAX_FOLDS
        # Row 0 marks all the items, and each later row those outside one fold.
        self._samples = (folds != np.r_[-1, np.unique(folds)][:, None]).astype(np.float32)

    def errors(self, frames: Sequence[np.ndarray], distance: Distance) -> dict[str, Estimate]:
        """The error in each of `CONDITIONS` that has a triplet, given each item's frames.

        The cells are averaged for each ordered pair of phones, and then the pairs are averaged.
        """
        packed = [Sequences([frames[item] for item in members]) for members in self._members]
        shape = (2, len(self._samples), len(self.phones), len(self.phones))
        within, across = np.zeros(shape), np.zeros(shape)
        for members, sequences in zip(self._members, packed, strict=True):
            self._add_cells(within, members, members, warp(sequences, sequences, distance)[0])
        for first, second in self.pairs:
            there, back = warp(packed[first], packed[second], distance)
            self._add_cells(across, self._members[first], self._members[second], there)
            self._add_cells(across, self._members[second], self._members[first], back)
        totals = zip(CONDITIONS, (within, across), strict=True)
        return {condition: _average(*total) for condition, total in totals if total[1].any()}

    def _add_cells(self, total: np.ndarray, xs: np.ndarray, targets: np.ndarray, distances: np.ndarray) -> None:
        """Add the cells with X in `xs`, and A and B in `targets`, to the sum of error rates and the count of cells.

        `total` is [2, samples, phone of A, phone of B], and `distances` is [xs, targets].
        """
        x_phones, target_phones = self._phone_of[xs], self._phone_of[targets]
        by_phone = np.eye(len(self.phones), dtype=np.float32)[target_phones]
        is_b = self._samples[:, targets]
        num_b = is_b @ by_phone
        all_x, all_a = np.nonzero((x_phones[:, None] == target_phones) & (xs[:, None] != targets))
        phone_of_pair = x_phones[all_x]
        for phone in np.unique(phone_of_pair):
            x, a = all_x[phone_of_pair == phone], all_a[phone_of_pair == phone]
            mistakes = (1 + np.sign(distances[x, a, None] - distances[x])) / 2  # A tie is half a mistake.
            is_pair = self._samples[:, xs[x]] * is_b[:, a]
            triplets = is_pair.sum(1, keepdims=True) * num_b * (np.arange(len(self.phones)) != phone)
            rates = (is_pair @ mistakes * is_b) @ by_phone / np.maximum(triplets, 1, dtype=float)
            total[:, :, phone] += [rates * (triplets > 0), triplets > 0]


def _average(sums: np.ndarray, cells: np.ndarray) -> Estimate:
    with np.errstate(invalid="ignore"):  # A sample with no cell gives NaN.
        errors = 100 * (sums / np.maximum(cells, 1)).sum((1, 2)) / (cells > 0).sum((1, 2))
    return Estimate(float(errors[0]), errors[1:])


def _speaker_pairs(speakers: int) -> list[tuple[int, int]]:
    """All the pairs of speakers. If those are too many, a seeded sample that has every speaker equally often."""
    if speakers * (speakers - 1) // 2 <= _MAX_SPEAKER_PAIRS:
        return list(combinations(range(speakers), 2))
    ring = random.Random(0).sample(range(speakers), speakers)
    steps = range(1, max(_MAX_SPEAKER_PAIRS // speakers, 1) + 1)
    return [(ring[place], ring[place - step]) for place in range(speakers) for step in steps]
