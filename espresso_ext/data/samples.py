"""Checking samples and mixing their channels, in the same way for files, shards and arrays.

Samples are on a wrong scale if they are floats with whole numbers beyond 1 or an RMS above 4, or if they never pass
-48 dBFS and have steps that real pauses do not, as 16-bit values in 32-bit integers have.
"""

import numpy as np

BLOCK = 1 << 20
"""The number of samples that are read and mixed at a time."""
FAINT = 2**-8
"""The peak that 24-bit values can reach in a 32-bit integer."""
_MAX_RMS = 4
"""Floats may pass 1, as they do after lossy coding or at unit variance, but not by this much on average."""
_WINDOW = 1 << 14
_OPPOSED_IN_BLOCK, _OPPOSED_IN_WINDOW = -0.2, -0.9
"""A channel is inverted if it correlates less than this with those before it. A short window needs more evidence."""


def peak(samples: np.ndarray) -> float:
    return float(np.maximum(samples.max(initial=0), -samples.min(initial=0)))


def scale_problem(samples: np.ndarray) -> str | None:
    """Why these floats are not audio on the scale from -1 to 1, if they are not. It completes "The samples..."."""
    highest = peak(samples)
    if not np.isfinite(highest):
        return "hold NaN or infinity"
    if highest > 1 and (not _off_step(samples, 1) or np.square(samples, dtype=np.float64).mean() > _MAX_RMS**2):
        return f"are floats that reach {highest:.0f}, where full scale is 1. Divide 16-bit values by 32768"
    # Real pauses are as faint, but have the coarser steps of 24 bits or the finer ones of floats.
    if highest <= FAINT and not _off_step(samples, 2**-31) and _off_step(samples, 2**-24) > 1 / 3:
        return (
            f"reach only {highest:.1g} of full scale, as 16-bit or 24-bit values do in a 32-bit integer, or when they "
            "are divided twice. Scale them to floats from -1 to 1"
        )
    return None


def _off_step(samples: np.ndarray, step: float) -> float:
    """The share of the nonzero samples that are not multiples of `step`."""
    return np.count_nonzero(samples / step % 1) / max(np.count_nonzero(samples), 1)


def mix_down(samples: np.ndarray) -> np.ndarray:
    """The mean of float32 [samples, channels]. A channel that would cancel those before it is inverted."""
    total = samples[:, 0].copy()
    for channel in samples.T[1:]:
        for start in range(0, len(total), BLOCK):
            _add_in_phase(total[start : start + BLOCK], channel[start : start + BLOCK])
    return total / np.float32(samples.shape[1])


def _add_in_phase(total: np.ndarray, channel: np.ndarray) -> None:
    """The phase is judged in short windows too, since it may be opposite in only a part of an edited recording."""
    channel = _in_phase(total, channel.copy(), _OPPOSED_IN_BLOCK)
    count = max(1, len(total) // _WINDOW)
    for window, added in zip(np.array_split(total, count), np.array_split(channel, count), strict=True):
        window += _in_phase(window, added, _OPPOSED_IN_WINDOW)


def _in_phase(reference: np.ndarray, channel: np.ndarray, threshold: float) -> np.ndarray:
    x, y = reference - reference.mean(), channel - channel.mean()
    is_opposed = (x * y).sum() < threshold * np.sqrt((x * x).sum()) * np.sqrt((y * y).sum())
    return -channel if is_opposed else channel
