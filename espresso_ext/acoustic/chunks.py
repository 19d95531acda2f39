"""Chunks with context, and the label delay, as Espresso has them. All sizes are in input frames."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from espresso_ext.runtime.errors import EspressoError

if TYPE_CHECKING:
    from espresso_ext.acoustic.networks import Network

_MAX_FRAMES = 100_000


@dataclass(frozen=True)
class Chunking:
    """With no width, an utterance goes whole, and the contexts add nothing."""

    chunk_width: int | None = None
    chunk_left_context: int = 0
    chunk_right_context: int = 0
    label_delay: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = {"chunk_width": 1, "label_delay": -_MAX_FRAMES}.get(name, 0)
            if value is not None and not least <= value <= _MAX_FRAMES:
                raise EspressoError(f"--{name.replace('_', '-')} is {value}.", f"Give {least} to {_MAX_FRAMES}.")
        if self.chunk_width and not -self.chunk_right_context <= self.label_delay < self.chunk_width:
            raise EspressoError(
                f"a label delay of {self.label_delay} reaches outside the chunk.",
                "Keep it from minus the right context to below the width.",
            )

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Chunking":
        return cls(**{each.name: settings[each.name] for each in fields(cls) if settings.get(each.name) is not None})

    def whole(self, frames: np.ndarray) -> np.ndarray:
        return frames.take(np.arange(len(frames)) + self.label_delay, 0, mode="clip") if self.label_delay else frames

    def chunk(self, frames: np.ndarray, start: int) -> np.ndarray:
        """Past the utterance's ends, its first and last frames repeat."""
        assert self.chunk_width
        rows = np.arange(-self.chunk_left_context, self.chunk_width + self.chunk_right_context)
        return frames.take(rows + start + self.label_delay, 0, mode="clip")

    def kept(self, network: "Network") -> slice:
        """The rows of a chunk's output that are not context."""
        import torch

        assert self.chunk_width
        first, end = network.hidden_lengths(self.chunk_left_context + torch.tensor([1, self.chunk_width])).tolist()
        return slice(max(first - 1, 0) * network.upsample, end * network.upsample)

    def check(self, network: "Network") -> None:
        if self.chunk_width and self.chunk_width % network.stride:
            raise EspressoError(
                f"chunks of {self.chunk_width} frames would drift, as the model subsamples by {network.stride}.",
                f"Make --chunk-width a multiple of {network.stride}.",
            )
