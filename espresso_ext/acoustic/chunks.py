"""Chunks with context, and the label delay, as Espresso defines them. All sizes are in input frames.

Recipes check these settings before any work, so this module imports only the standard library at the top.
"""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import flag, natural, positive

if TYPE_CHECKING:
    import numpy as np

    from espresso_ext.acoustic.networks import Network

_MAX_FRAMES = 100_000


@dataclass(frozen=True)
class Chunking:
    """Without a chunk width, utterances are used whole and the contexts have no effect."""

    chunk_width: int | None = None
    chunk_left_context: int = 0
    chunk_right_context: int = 0
    label_delay: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = {"chunk_width": 1, "label_delay": -_MAX_FRAMES}.get(name, 0)
            if value is not None and not least <= value <= _MAX_FRAMES:
                raise EspressoError(f"{flag(name)} is {value}.", f"Give a number from {least} to {_MAX_FRAMES}.")
        if self.chunk_width and not -self.chunk_right_context <= self.label_delay < self.chunk_width:
            raise EspressoError(
                f"a label delay of {self.label_delay} reaches outside the chunk.",
                f"Give a --label-delay from {-self.chunk_right_context} (minus the right context) to "
                f"{self.chunk_width - 1}.",
            )

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Chunking":
        """Pick the chunk settings out of a larger set of settings."""
        return cls(**{each.name: settings[each.name] for each in fields(cls) if settings.get(each.name) is not None})

    def whole(self, frames: "np.ndarray") -> "np.ndarray":
        """A whole utterance, shifted by the label delay."""
        return self._delayed(frames, 0, len(frames)) if self.label_delay else frames

    def chunk(self, frames: "np.ndarray", start: int) -> "np.ndarray":
        """The chunk that begins at frame `start`, with its contexts."""
        assert self.chunk_width
        end = start + self.chunk_width + self.chunk_right_context
        return self._delayed(frames, start - self.chunk_left_context, end)

    def output_rows(self, network: "Network") -> slice:
        """The rows of a chunk's output that are not context."""
        import torch

        assert self.chunk_width
        first, end = network.hidden_lengths(self.chunk_left_context + torch.tensor([1, self.chunk_width])).tolist()
        return slice(max(first - 1, 0) * network.upsample, end * network.upsample)

    def check_stride(self, stride: int) -> None:
        if self.chunk_width and self.chunk_width % stride:
            raise EspressoError(
                f"the model subsamples by {stride}, so the outputs of {self.chunk_width}-frame chunks would drift.",
                f"Make --chunk-width a multiple of {stride}.",
            )

    def _delayed(self, frames: "np.ndarray", start: int, end: int) -> "np.ndarray":
        """Beyond the utterance's ends, its first and last frames are repeated."""
        return frames.take(range(start + self.label_delay, end + self.label_delay), 0, mode="clip")


def add_chunk_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--chunk-width", type=positive, help="input frames in a chunk; whole utterances if not given")
    add("--chunk-left-context", type=natural, default=0, help="frames of context before each chunk")
    add("--chunk-right-context", type=natural, default=0, help="frames of context after each chunk")
    add("--label-delay", type=int, default=0, help="pair the label of frame t with input frame t + delay")
