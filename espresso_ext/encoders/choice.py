"""Choosing the back end and the precision, by measuring them on this machine."""

import math
import time
from collections.abc import Iterable

import numpy as np
import torch

from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.native_ops import NativeOps
from espresso_ext.encoders.torch_ops import TorchOps
from espresso_ext.encoders.wav2vec2 import Wav2Vec2

MIN_COSINE = 0.999
_ENOUGH_FRAMES = 250
_CLEAR_LEAD = 1.4
"""Timings are noisy, and a choice that flipped between runs would change features' last digits."""


def load_encoder(checkpoint: Checkpoint, layer: int, precision: str, device: torch.device) -> Wav2Vec2:
    return Wav2Vec2(checkpoint, layer, fastest_ops(precision, device))


def load_fastest(checkpoint: Checkpoint, layer: int, device: torch.device, sample: Iterable[np.ndarray]) -> Wav2Vec2:
    """bf16 if it is faster here and its features of `sample` stay close to fp32's, and otherwise fp32."""
    exact_ops, rounded_ops = fastest_ops("fp32", device), fastest_ops("bf16", device)
    exact = Wav2Vec2(checkpoint, layer, exact_ops)
    if device.type == "cuda":
        faster = torch.cuda.get_device_capability(device)[0] >= 8  # bf16 tensor cores
    else:
        faster = matrix_rate(rounded_ops) > _CLEAR_LEAD * matrix_rate(exact_ops)
    if not faster:
        return exact
    rounded = Wav2Vec2(checkpoint, layer, rounded_ops)
    frames, distance = 0, 0.0
    for wave in sample:
        [expected], [found] = exact([wave]), rounded([wave])
        if len(found):
            frames, distance = frames + len(found), distance + len(found) * (1 - mean_cosine(expected, found))
        # A few frames can be far off, so only a clear pass ends the trial early.
        if frames >= _ENOUGH_FRAMES and distance < frames * (1 - MIN_COSINE) / 2:
            break
    return rounded if distance < frames * (1 - MIN_COSINE) else exact


def fastest_ops(precision: str, device: torch.device) -> TorchOps:
    """Our kernels fuse more, so torch's products must be clearly faster to win, as with Intel's AMX."""
    general = TorchOps(precision, device)
    if device.type != "cpu" or not NativeOps.supports(precision):
        return general
    native = NativeOps(precision)
    return general if matrix_rate(general) > _CLEAR_LEAD * matrix_rate(native) else native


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


def mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """The mean over frames."""
    return float(torch.cosine_similarity(torch.from_numpy(a), torch.from_numpy(b)).mean())
