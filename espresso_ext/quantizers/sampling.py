"""Drawing random samples from a feature store. Only the sample is held in memory."""

from collections.abc import Iterator

import numpy as np

from espresso_ext.stores.base import Store

_RUN_FRAMES = 3000


def sample_frames(store: Store, count: int, seed: int) -> np.ndarray:
    """Up to `count` frames, drawn evenly from the whole store, in random order."""
    lengths = store.lengths()
    ends = np.cumsum(list(lengths.values()))
    picks = np.random.default_rng(seed).choice(ends[-1], min(count, ends[-1]), replace=False)
    order = picks.argsort()
    sample = np.empty((len(picks), store.width), np.float32)
    groups = np.split(order, np.searchsorted(picks[order], ends[:-1]))
    for (utterance, frames), end, rows in zip(lengths.items(), ends, groups, strict=True):
        first = end - frames
        for piece in store.pieces(utterance) if len(rows) else ():
            inside = rows[(picks[rows] >= first) & (picks[rows] < first + len(piece))]
            sample[inside] = piece[picks[inside] - first]
            first += len(piece)
    return sample


def sample_runs(store: Store, count: int, seed: int | list[int]) -> Iterator[np.ndarray]:
    """Random utterances, with long ones cut into runs, up to `count` frames in all."""
    runs = [(key, start) for key, frames in store.lengths().items() for start in range(0, frames, _RUN_FRAMES)]
    for pick in np.random.default_rng(seed).permutation(len(runs)):
        if count == 0:
            return
        key, start = runs[pick]
        run = store.read_checked(key, start, start + min(count, _RUN_FRAMES)).astype(np.float32, copy=False)
        count -= len(run)
        yield run
