"""Dynamic time warping between all the pairs of two lists of short sequences at once."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The [N, M] distances between [N, D] frames and [M, D] frames."""


def differing_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Hamming distance: the number of codebooks in which two frames have different codes."""
    counts = np.zeros((len(first), len(second)), np.min_scalar_type(first.shape[1]))
    for ours, theirs in zip(first.T, np.ascontiguousarray(second.T), strict=True):
        counts += ours[:, None] != theirs
    return counts


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """The vectors, scaled for `angles`. A vector of zeros stays so, and is at a right angle to all."""
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angles between vectors of unit length."""
    cosines = first @ second.T
    return np.arccos(cosines.clip(-1, 1, out=cosines), out=cosines)


class Sequences:
    """Sequences in order of time: the first frame of each, then the second frame of each that has one, and so on.

    The longest come first, so those that have a frame `t` are the first `counts[t]`.
    """

    def __init__(self, sequences: Sequence[np.ndarray]) -> None:
        lengths = np.array(list(map(len, sequences)))
        order = np.argsort(-lengths, kind="stable")
        times = np.concatenate([np.arange(length) for length in lengths[order]])
        self.frames = np.concatenate([sequences[each] for each in order])[np.argsort(times, kind="stable")]
        self.ranks = np.argsort(order)
        self.counts: list[int] = [*np.bincount(times).tolist(), 0]
        self.steps = [slice(*ends) for ends in pairwise(np.cumsum([0, *self.counts[:-1]]).tolist())]


def warp(first: Sequences, second: Sequences, distance: Distance) -> tuple[np.ndarray, np.ndarray]:
    """The mean frame distance along the cheapest path: [N, M] from `first` to `second`, and [M, N] the other way.

    Of equally cheap steps, the diagonal one is taken, and then the one that advances the target alone. That choice
    affects the length of the path, which is why the two directions can differ.
    """
    shape = (first.counts[0], second.counts[0])
    means = np.empty((2, *shape), np.float32)
    no_steps = np.zeros((2, *shape), np.min_scalar_type(len(first.steps) + len(second.steps)))
    outside = (np.full(shape, np.inf, np.float32), no_steps)
    # A cell has the cost of the cheapest path to it for each pair of sequences, and that path's length both ways.
    above = [(np.zeros(shape, np.float32), no_steps), *[outside] * len(second.steps)]
    costs = distance(first.frames, second.frames)
    for i, rows in enumerate(first.steps):
        cells = [outside]
        for j, columns in enumerate(second.steps):
            n, m = first.counts[i], second.counts[j]
            (corner, corner_steps), (left, left_steps), (up, up_steps) = (
                (cost[:n, :m], steps[:, :n, :m]) for cost, steps in (above[j], cells[j], above[j + 1])
            )
            side = np.minimum(left, up)
            # Choosing by multiplication is several times faster than np.where. A negative difference wraps, and back.
            steps = up_steps + np.array([left <= up, left < up]) * (left_steps - up_steps)
            steps += (corner <= side) * (corner_steps - steps)
            steps += 1
            cost = np.minimum(corner, side) + costs[rows, columns]
            cells.append((cost, steps))
            ending = np.s_[..., first.counts[i + 1] : n, second.counts[j + 1] : m]
            means[ending] = cost[ending] / steps[ending]
        above = cells
    there, back = means[:, first.ranks][:, :, second.ranks]
    return there, back.T
