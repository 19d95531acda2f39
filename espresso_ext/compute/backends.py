"""Choosing between our C kernels and torch's back end."""

import math
import os
import time
from functools import cache

import torch

from espresso_ext.compute.native_ops import NativeOps
from espresso_ext.compute.torch_ops import TorchOps, card_has_bf16
from espresso_ext.runtime.errors import EspressoError

BACK_END = "ESPRESSO_BACK_END"
"""Set this variable to `torch` to run the GPU's code on a processor, in place of our kernels."""
_CLEAR_LEAD = 1.4
"""bf16 must be this much faster. Timings are noisy, and a choice that flipped would change results' last digits."""


def plain_ops(device: torch.device, precision: str = "fp32") -> TorchOps:
    """Our kernels if they run on this device at this precision, and otherwise torch's back end."""
    return NativeOps(precision) if _has_kernels(device, precision) else TorchOps(precision, device)


def rough_ops(device: torch.device) -> TorchOps:
    """Our bf16 kernels if they run here, and otherwise fp32. This suits searches in which a near miss does no harm."""
    return plain_ops(device, "bf16" if _has_kernels(device, "bf16") else "fp32")


def has_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 instructions. Emulated bf16 runs at a tenth of fp32's speed."""
    return card_has_bf16(device) if device.type == "cuda" else NativeOps.supports("bf16")


def bf16_is_faster(device: torch.device) -> bool:
    if device.type == "cuda":
        return has_bf16(device)
    return _processor_rate("bf16") > _CLEAR_LEAD * _processor_rate("fp32")


def matrix_rate(ops: TorchOps, rows: int = 192, size: int = 768, repeats: int = 12) -> float:
    """The floating-point operations a second of a linear layer on one core."""
    threads, best = torch.get_num_threads(), math.inf
    torch.set_num_threads(1)
    try:
        random = torch.Generator().manual_seed(0)
        x, weight = torch.randn(rows, size, generator=random), torch.randn(size, size, generator=random)
        layer = ops.linear(weight, weight[0])
        for _ in range(repeats):
            start = time.perf_counter()
            layer(x)
            best = min(best, time.perf_counter() - start)
    finally:
        torch.set_num_threads(threads)
    return 2 * rows * size * size / best


@cache
def _processor_rate(precision: str) -> float:
    return matrix_rate(plain_ops(torch.device("cpu"), precision))


def _has_kernels(device: torch.device, precision: str) -> bool:
    wanted = os.environ.get(BACK_END) or "auto"
    if wanted not in ("auto", "torch"):
        raise EspressoError(f"{BACK_END} is {wanted!r}.", "Set it to torch or auto, or unset it.")
    return wanted == "auto" and device.type == "cpu" and NativeOps.supports(precision)
