"""The layout of a packed batch: utterances end to end in the rows of one tensor.

Every index is computed on the host from the utterances' lengths and then copied to the device, so that no layer has
to wait for the device to learn a shape.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.device import to_device

_ALIGNMENT = 8
"""CUDA's fused attention needs each row of a mask to start at a multiple of this many values."""
_SHORTEST_SHARE = 0.85
"""An utterance joins a group if it is at least this share of the group's length, which bounds the padding."""


class LengthGroups(NamedTuple):
    """A second layout of the same rows, in which utterances of similar length are padded to one length.

    The groups lie end to end. A padding row repeats its utterance's last row.
    """

    shapes: list[tuple[int, int]]
    """Each group's number of utterances and padded length."""
    rows: Tensor
    """For each padded row, its packed row."""
    reversed_rows: Tensor
    """The same, with each padded utterance in reverse order."""
    mask: Tensor
    """For each of `rows`, minus infinity if it is padding and 0 otherwise."""
    unpad: Tensor
    """For each packed row, its place in `reversed_rows`."""


class Packing:
    """The utterances' lengths in rows, with the indices that follow from them."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, device: torch.device) -> None:
        self.lengths, self.device = np.asarray(lengths, np.int64), device
        self.starts = self.lengths.cumsum() - self.lengths
        self.total, self.longest = int(self.lengths.sum()), int(self.lengths.max(initial=0))

    def repeat(self, values: np.ndarray) -> Tensor:
        """Each utterance's value, once for each of its rows."""
        return to_device(np.repeat(values, self.lengths), self.device)

    def rows(self, starts: np.ndarray | int, step: int = 1) -> Tensor:
        """Where each row lies in another layout, in which the utterances begin at `starts` and advance by `step`."""
        shifts = np.repeat(starts - step * self.starts, self.lengths)
        return to_device(shifts + step * np.arange(self.total), self.device)

    def spaced(self, gap: int, multiple: int) -> "Packing":
        """A layout with at least `gap` rows after each utterance, and each start at a multiple of `multiple`."""
        return Packing(round_up(self.lengths + gap, multiple), self.device)

    def pad(self, values: Tensor, fill: int) -> Tensor:
        """Turn packed [rows, C] values into [utterances, longest, C]."""
        padded = values.new_full((len(self.lengths), self.longest, values.shape[1]), fill)
        padded.flatten(0, 1).index_copy_(0, self.rows(self.longest * np.arange(len(self.lengths))), values)
        return padded

    def sums(self, values: Tensor) -> Tensor:
        """Each utterance's sum over its rows."""
        return values.new_zeros(len(self.lengths), *values.shape[1:]).index_add_(0, self.owners, values)

    @cached_property
    def owners(self) -> Tensor:
        """For each row, the number of its utterance."""
        return self.repeat(np.arange(len(self.lengths)))

    @cached_property
    def offsets(self) -> Tensor:
        """Each utterance's first row and then the total, as the int32 values that flash attention takes."""
        return to_device(np.append(self.starts, self.total).astype(np.int32), self.device)

    @cached_property
    def groups(self) -> LengthGroups:
        """Every utterance must have at least one row."""
        order = np.argsort(-self.lengths, kind="stable")
        shapes: list[tuple[int, int]] = []
        for length in round_up(self.lengths[order], _ALIGNMENT).tolist():
            if shapes and length >= _SHORTEST_SHARE * shapes[-1][1]:
                shapes[-1] = (shapes[-1][0] + 1, shapes[-1][1])
            else:
                shapes.append((1, length))
        counts, group_lengths = zip(*shapes, strict=True)
        widths = np.repeat(group_lengths, counts)
        ends = widths.cumsum()
        start, length, end, width = (
            np.repeat(each, widths) for each in (self.starts[order], self.lengths[order], ends, widths)
        )
        from_end = end - 1 - np.arange(len(end))
        position = width - 1 - from_end
        return LengthGroups(
            shapes,
            to_device(start + np.minimum(position, length - 1), self.device),
            to_device(start + np.minimum(from_end, length - 1), self.device),
            to_device(np.where(position < length, 0, -np.inf).astype(np.float32), self.device),
            self.rows(ends[np.argsort(order)] - 1, step=-1),
        )


def round_up(values: np.ndarray, multiple: int) -> np.ndarray:
    return -(-values // multiple) * multiple
