"""Aligning the letters of a lexicon's words with their phones, by expectation maximisation.

A graphone is a letter together with the run of phones that it stands for. The run may be empty.
"""

import math
from collections.abc import Sequence

import numpy as np
from more_itertools import map_reduce

from espresso_ext.lm.lexicon import Pronunciation

Spelling = tuple[str, ...]
Entry = tuple[Spelling, Pronunciation]
Graphone = tuple[str, Pronunciation]

_ITERATIONS = 6


def align(entries: Sequence[Entry]) -> list[list[Graphone]]:
    """The likeliest graphones of each entry. Entries of equal lengths are computed, and returned, together."""
    by_lengths = map_reduce(entries, lambda entry: tuple(map(len, entry)))
    letter_ids: dict[str, int] = {}
    run_ids: dict[Pronunciation, int] = {}
    lattices = [_Lattices(group, letter_ids, run_ids) for group in by_lengths.values()]
    keys = np.unique(np.concatenate([each.keys for each in lattices]))
    letters, runs = np.divmod(keys, 1 << 32)
    places = [np.searchsorted(keys, each.keys) for each in lattices]

    probability = np.ones(len(keys))  # Of a graphone's phones, given its letter.
    for _ in range(_ITERATIONS):
        counts = np.zeros(len(keys))
        for each, place in zip(lattices, places, strict=True):
            counts[place] += each.expected_counts(probability[place])
        # A rare letter, such as a Chinese character, leans towards the runs that other letters stand for.
        prior = np.bincount(runs, counts)[runs] / counts.sum()
        probability = (counts + prior + 1e-6) / (np.bincount(letters, counts)[letters] + 1)
    return [path for each, place in zip(lattices, places, strict=True) for path in each.best(probability[place])]


class _Lattices:
    """All the alignments of some entries that have the same number of letters, and the same number of phones.

    Arc [i, k, j, e] gives letter i of entry e the k phones that start at phone j.
    """

    def __init__(self, entries: list[Entry], letter_ids: dict[str, int], run_ids: dict[Pronunciation, int]) -> None:
        self._entries = entries
        self._letters, self._phones = map(len, entries[0])
        mean = self._phones / self._letters
        self._sizes = range(min(2 * math.ceil(mean), self._phones) + 1)
        letters = np.array([[letter_ids.setdefault(each, len(letter_ids)) for each in word] for word, _ in entries])
        runs = [
            [run_ids.setdefault(phones[start : start + size], len(run_ids)) for _, phones in entries]
            for size in self._sizes
            for start in range(self._phones + 1)
        ]
        shape = (len(self._sizes), self._phones + 1, len(entries))
        self.keys, arcs = np.unique((letters.T[:, None, None] << 32) + np.reshape(runs, shape), return_inverse=True)
        self._arcs = arcs.reshape(self._letters, *shape).astype(np.int32)
        # Where the lexicon does not decide, an even division of the phones wins.
        self._bias = np.exp(-abs(np.array(self._sizes) - mean))[:, None, None]

    def expected_counts(self, probability: np.ndarray) -> np.ndarray:
        """How often each of `keys` is used, by the forward-backward algorithm."""
        weights = probability[self._arcs] * self._bias
        forward = self._forward(weights, np.add)
        backward, posteriors = np.zeros_like(forward), np.zeros_like(weights)
        backward[-1, -1] = 1 / np.maximum(forward[-1, -1], 1e-300)
        for letter in reversed(range(self._letters)):
            for size in self._sizes:
                starts = self._phones + 1 - size
                onward = weights[letter, size, :starts] * backward[letter + 1, size:]
                backward[letter, :starts] += onward
                posteriors[letter, size, :starts] = forward[letter, :starts] * onward
        return np.bincount(self._arcs.ravel(), posteriors.ravel())

    def best(self, probability: np.ndarray) -> list[list[Graphone]]:
        """Each entry's best path, by the Viterbi algorithm."""
        weights = probability[self._arcs] * self._bias
        forward = self._forward(weights, np.maximum)
        sizes, entries = np.array(self._sizes)[:, None], np.arange(len(self._entries))
        bounds = np.full((self._letters + 1, len(entries)), self._phones)
        for letter in reversed(range(self._letters)):
            starts = bounds[letter + 1] - sizes
            scores = forward[letter, starts, entries] * weights[letter, sizes, starts, entries]
            bounds[letter] = bounds[letter + 1] - np.where(starts >= 0, scores, -1).argmax(0)
        return [
            [(letter, phones[cuts[place] : cuts[place + 1]]) for place, letter in enumerate(spelling)]
            for (spelling, phones), cuts in zip(self._entries, bounds.T.tolist(), strict=True)
        ]

    def _forward(self, weights: np.ndarray, combine: np.ufunc) -> np.ndarray:
        """[i, j, e]: the weight of giving the first j phones of entry e to its first i letters."""
        forward = np.zeros((self._letters + 1, self._phones + 1, len(self._entries)))
        forward[0, 0] = 1
        for letter in range(self._letters):
            for size in self._sizes:
                starts = self._phones + 1 - size
                reached = forward[letter + 1, size:]
                combine(reached, forward[letter, :starts] * weights[letter, size, :starts], out=reached)
        return forward
