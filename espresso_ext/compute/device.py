"""Choosing where torch computes, and fitting the work into its memory."""

import os
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch

from espresso_ext.compute.gpus import check_device
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.launcher import SLOT

Batch = TypeVar("Batch", bound=Sequence)
Answer = TypeVar("Answer")


def choose_device(name: str | torch.device) -> torch.device:
    """The device for auto, cpu, cuda or cuda:N. Without an N, parallel jobs take the visible GPUs in turn."""
    is_auto = name == "auto"
    if is_auto:
        check_device("auto")
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise EspressoError(f"{name!r} is not a device.", "Give auto, cpu, cuda or cuda:N.") from None
    if device.type != "cuda":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        check_device(str(device))  # This raises the more exact error if it can tell the cause.
        raise EspressoError(
            f"--device is {name}, but torch {torch.__version__} sees {count} GPUs.",
            "Give --device cpu, or run `espresso-ext doctor` to see what is missing.",
        )
    device = torch.device("cuda", int(os.environ.get(SLOT, 0)) % count) if device.index is None else device
    if not (problem := missing_kernels(device)):
        return device
    if not is_auto:
        raise EspressoError(f"--device is {name}, but {problem}")
    warn(f"the processor is used, since {problem}")
    return torch.device("cpu")


def missing_kernels(device: torch.device) -> str | None:
    """If this build of torch has no code for the card, a message with the cause and the remedy."""
    major, minor = torch.cuda.get_device_capability(device)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later ones.
    if not built or any(
        (int(a), int(b)) <= (major, minor) and (kind != "sm" or int(a) == major) for kind, a, b in built
    ):
        return None
    return (
        f"torch {torch.__version__} has no kernels for {device}, whose compute capability is {major}.{minor}.\n"
        "Give --device cpu, or install a build of torch for that card. Those for CUDA 12.6 go back to 5.0."
    )


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The array as a tensor on `device`. The copy to a GPU does not wait for the work that is queued there."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Shrinking:
    """Runs a function on a batch, in parts if the whole does not fit in the GPU's memory.

    `size` gives the memory that a batch takes, in any unit. After a batch has failed, batches of about that size are
    split without being tried.
    """

    def __init__(self, size: Callable[[Sequence], int]) -> None:
        self.size, self.too_large = size, float("inf")

    def __call__(self, function: Callable[[Batch], Answer], batch: Batch) -> list[Answer]:
        if len(batch) < 2 or self.size(batch) < self.too_large:
            try:
                return [function(batch)]
            except torch.OutOfMemoryError:
                pass  # The exception keeps the failed attempt's tensors alive until this block ends.
            torch.cuda.empty_cache()
            if len(batch) < 2:
                raise EspressoError(
                    "the GPU has too little free memory for even one utterance.",
                    "Run fewer jobs on it (--nj), cut long recordings, or give --device cpu.",
                )
            if self.too_large == float("inf"):
                warn("the GPU ran out of memory, so the work continues in smaller batches.")
            self.too_large = 0.8 * self.size(batch)
        half = len(batch) // 2
        return self(function, batch[:half]) + self(function, batch[half:])  # type: ignore[arg-type]
