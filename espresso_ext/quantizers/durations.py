"""Choosing codes with a cost for each change of code (Kamper and van Niekerk, 2021).

This is a Viterbi search. Every change costs the same, so a path either keeps its code or branches off the best path.
A frame therefore takes O(K) time, and only the last run of its best path needs to be remembered.
"""

import ctypes

import numpy as np

_MEASURED_CENTROIDS = 512


def centroid_spacing(centroids: np.ndarray) -> float:
    """The unit of the penalty: the median squared distance from a centroid to the nearest other one."""
    distinct = np.unique(centroids, axis=0).astype(np.float64)
    if len(distinct) < 2:
        return 1.0
    distinct -= distinct.mean(0)
    norms, step = np.square(distinct).sum(1), -(-len(distinct) // _MEASURED_CENTROIDS)
    distances = norms[::step, None] + norms - 2 * distinct[::step] @ distinct.T
    return float(np.median(np.partition(distances, 1)[:, 1]))


class RunSearch:
    """Finds the codes with the lowest sum of costs and penalties, for frames that arrive a block at a time.

    The result is exact at any length, and the search holds 8 bytes for each frame. `library` is our C kernels, or None.
    """

    def __init__(self, size: int, penalty: float, library: ctypes.CDLL | None) -> None:
        self._penalty, self._library, self._frames = penalty, library, 0
        self._totals = np.zeros(size, np.float32)
        """For each code, the cost of the best path that ends in it, above that of the best path of all."""
        self._starts = np.zeros(size, np.int32)
        """For each code, the frame at which that path's last run starts."""
        self._runs = [np.empty((0, 2), np.int32)]
        """For each frame, the code and the start of the last run of the best path up to it."""

    def add(self, costs: np.ndarray, is_first: np.ndarray) -> None:
        """Take the next frames' [T, K] float32 costs. `is_first` marks the frames that start an utterance."""
        costs, runs = np.ascontiguousarray(costs), np.empty((len(costs), 2), np.int32)
        if self._library:
            arrays = (costs, is_first, self._totals, self._starts, runs)
            self._library.extend_runs(*costs.shape, self._frames, self._penalty, *(each.ctypes.data for each in arrays))
        else:
            self._extend_runs(costs, is_first, runs)
        self._frames += len(costs)
        self._runs.append(runs)

    def codes(self) -> np.ndarray:
        """The [T] codes of all the frames so far."""
        codes, starts = np.concatenate(self._runs).T
        previous, ends, end = starts.tolist(), [], self._frames
        while end:
            ends.append(end)
            end = previous[end - 1]
        run_ends = np.array(ends[::-1], np.int64)
        return np.repeat(codes[run_ends - 1], np.diff(run_ends, prepend=0)).astype(np.int64)

    def _extend_runs(self, costs: np.ndarray, is_first: np.ndarray, runs: np.ndarray) -> None:
        totals, starts, penalty = self._totals, self._starts, np.float32(self._penalty)
        for row, frame_costs in enumerate(costs):
            changes = is_first[row] | (totals > penalty)
            totals[changes], starts[changes] = penalty, self._frames + row
            totals += frame_costs
            best = totals.argmin()
            totals -= totals[best]
            runs[row] = best, starts[best]
