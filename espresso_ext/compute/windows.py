"""Cutting a long sequence, which arrives in pieces, into overlapping windows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    values: np.ndarray
    keep: slice
    """The outputs to keep. Together, the windows keep as many outputs as the uncut sequence would give."""


def cut(pieces: Iterable[np.ndarray], hop: int, size: int, context: int, whole: int = 0) -> Iterator[Window]:
    """Cut a sequence into windows that give `size` outputs each, at one output for every `hop` values.

    On each side of a seam, `context` outputs are dropped. A sequence of up to `whole` values is not cut.
    There must be at least one piece, and there is always at least one window.
    """
    held: list[np.ndarray] = []
    count, skip, limit = 0, 0, max(whole, size * hop)
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count > limit:
            values, limit = _join(held), size * hop
            while len(values) > limit:
                yield Window(values[:limit], slice(skip, size - context))
                values, skip = values[(size - 2 * context) * hop :], context
            held, count = [values], len(values)
    yield Window(_join(held), slice(skip, None))


def _join(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
