"""Cutting a long sequence, which arrives in pieces, into overlapping windows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    values: np.ndarray
    keep: slice
    """The window's outputs that count. Those of all the windows, end to end, are as many as the whole would give."""


def cut(pieces: Iterable[np.ndarray], hop: int, size: int, context: int, whole: int = 0) -> Iterator[Window]:
    """Windows of `size` outputs, `context` of which at each seam are thrown away. `hop` values make an output.

    There is at least one piece and one window. A sequence of up to `whole` values is not cut.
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
