"""Choosing where torch computes, and fitting the work into its memory."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.launcher import SLOT

Batch = TypeVar("Batch", bound=Sequence)
Answer = TypeVar("Answer")


def choose_device(name: str) -> torch.device:
    """Unless one is named, the jobs that run at once take the visible GPUs in turn."""
    device, count = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name), 0
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise EspressoError(
            f"--device is {name}, but torch {torch.__version__} sees {count} GPUs.",
            "Use --device cpu, or a Python with a CUDA build of torch (local/site.example.sh).",
        )
    return torch.device("cuda", int(os.environ.get(SLOT, 0)) % count) if count and device.index is None else device


class Shrinking:
    """Runs a function on a batch, in parts if the whole does not fit in the GPU's memory.

    `size` is the memory that a batch takes, in any unit. Once one has failed, none as large is tried again.
    """

    def __init__(self, size: Callable[[Sequence], int]) -> None:
        self.size, self.too_large = size, float("inf")

    def __call__(self, function: Callable[[Batch], Answer], batch: Batch) -> list[Answer]:
        if len(batch) < 2 or self.size(batch) < self.too_large:
            try:
                return [function(batch)]
            except torch.OutOfMemoryError:
                pass  # Until this block ends, the error holds the memory of the try.
            torch.cuda.empty_cache()
            if len(batch) < 2:
                raise EspressoError(
                    "the GPU has too little free memory for even one utterance.",
                    "Run fewer jobs on it (--nj), cut long recordings, or give --device cpu.",
                )
            if self.too_large == float("inf"):
                warn("the GPU ran out of memory, so going on with smaller batches.")
            self.too_large = 0.8 * self.size(batch)
        half = len(batch) // 2
        return self(function, batch[:half]) + self(function, batch[half:])  # type: ignore[arg-type]
