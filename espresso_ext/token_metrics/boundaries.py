"""How well the changes of token mark the boundaries between phones."""

import math
from collections.abc import Iterable

import numpy as np

_TOLERANCE = 0.02 + 1e-6


def changes(labels: np.ndarray) -> np.ndarray:
    """The frames whose label differs from that of the frame before."""
    return np.flatnonzero(labels[1:] != labels[:-1]) + 1


def count_hits(true: np.ndarray, found: np.ndarray) -> int:
    """The most pairs of a true and a found time within 20 ms of each other. Each time is in at most one pair."""
    hits, candidates = 0, iter(found.tolist())
    candidate = next(candidates, math.inf)
    for time in true.tolist():
        while candidate < time - _TOLERANCE:
            candidate = next(candidates, math.inf)
        if candidate <= time + _TOLERANCE:
            hits, candidate = hits + 1, next(candidates, math.inf)
    return hits


def boundary_measures(utterances: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """Precision, recall, F1 and R-value, from each utterance's true and found boundaries in seconds."""
    counts = [(count_hits(true, found), len(true), len(found)) for true, found in utterances]
    hits, num_true, num_found = map(sum, zip(*counts, strict=True))
    if not num_true:
        return {}
    recall, oversegmentation = hits / num_true, num_found / num_true - 1
    from_ideal = math.hypot(1 - recall, oversegmentation)
    from_no_insertions = abs(recall - 1 - oversegmentation) / math.sqrt(2)
    return {
        "boundary_precision": hits / max(num_found, 1),
        "boundary_recall": recall,
        "boundary_f1": 2 * hits / (num_true + num_found),
        "boundary_r_value": 1 - (from_ideal + from_no_insertions) / 2,
    }
