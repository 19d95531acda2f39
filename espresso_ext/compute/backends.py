"""Choosing a back end for this machine."""

import math
import time

import torch

from espresso_ext.compute.native_ops import NativeOps
from espresso_ext.compute.torch_ops import TorchOps

_CLEAR_LEAD = 1.4
"""Timings are noisy, and a choice that flipped between runs would change results' last digits."""


def plain_ops(device: torch.device, precision: str = "fp32") -> TorchOps:
    """Our kernels wherever they run."""
    native = device.type == "cpu" and NativeOps.supports(precision)
    return NativeOps(precision) if native else TorchOps(precision, device)


def rough_ops(device: torch.device) -> TorchOps:
    """bf16 if our kernels have it here, for searches in which a near miss does no harm."""
    return plain_ops(device, "bf16" if device.type == "cpu" and NativeOps.supports("bf16") else "fp32")


def fastest_ops(precision: str, device: torch.device) -> TorchOps:
    """Our kernels, unless Intel's AMX makes torch's products clearly faster.

    Nothing is timed elsewhere: on a busy machine two jobs could choose differently, and differ in their last digits.
    """
    ours = plain_ops(device, precision)
    if precision == "fp32" or not torch.cpu._is_amx_tile_supported():
        return ours
    general = TorchOps(precision, device)
    rival = ours.name != general.name and general.precision == precision
    return general if rival and matrix_rate(general) > _CLEAR_LEAD * matrix_rate(ours) else ours


def has_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated at a tenth of fp32's speed."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return NativeOps.supports("bf16")


def bf16_is_faster(device: torch.device) -> bool:
    if device.type == "cuda":
        return has_bf16(device)
    rounded, exact = (
        max(map(matrix_rate, (TorchOps(each, device), plain_ops(device, each)))) for each in ("bf16", "fp32")
    )
    return rounded > _CLEAR_LEAD * exact


def matrix_rate(ops: TorchOps, rows: int = 192, size: int = 768, repeats: int = 12) -> float:
    """Operations a second in a linear layer, on one core."""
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
