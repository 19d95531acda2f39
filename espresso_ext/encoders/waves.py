"""Checking the samples that a user passes in Python, and bringing them to mono at the encoder's rate."""

from numbers import Real
from typing import Any

import numpy as np
import soxr

from espresso_ext.runtime.errors import EspressoError, warn

_MAX_CHANNELS = 8
_MIN_RATE, _MAX_RATE = 1000, 10_000_000


def check_rate(rate: object) -> None:
    if not isinstance(rate, Real) or not _MIN_RATE <= float(rate) <= _MAX_RATE:
        raise EspressoError(
            f"the sample rate is {rate!s:.40}.",
            "Give it in Hz, after the samples, as in tokenizer(samples, 16000) or encode_batch(waves, rate=16000).",
        )


def mono_wave(samples: Any, rate: float | None, target: float | None) -> np.ndarray:
    """One utterance as mono float32 samples at the rate `target`.

    `samples` is an array, a list or a tensor, of floats from -1 to 1 or of int16 or int32. It may have up to
    8 channels, on either axis.
    """
    check_rate(rate)
    samples = _as_array(samples)
    channel_axis = int(samples.ndim == 2 and samples.shape[1] <= _MAX_CHANNELS)
    channels = samples.shape[channel_axis] if samples.ndim == 2 else 1
    is_audio = samples.ndim in (1, 2) and (0 < channels <= _MAX_CHANNELS or samples.shape[-1] == 0)
    if not is_audio or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
        raise EspressoError(
            f"the samples are {samples.dtype} of shape {samples.shape}.",
            f"Give floats, int16 or int32, in at most {_MAX_CHANNELS} channels. For a batch, use encode_batch.",
        )
    if not np.isfinite(samples).all():
        raise EspressoError("the samples hold NaN or infinity.", "Check the audio.")
    if channels > 2:
        warn(
            f"samples of shape {samples.shape} are taken as {channels} channels of one utterance, and averaged. "
            "If they are a batch of utterances, use encode_batch."
        )
    full_scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    if samples.ndim == 2:
        samples = samples.mean(channel_axis, np.float32) if samples.size else samples.ravel()
    wave = np.divide(samples, full_scale, dtype=np.float32)
    return wave if rate == target else soxr.resample(wave, rate, target)


def _as_array(samples: Any) -> np.ndarray:
    if hasattr(samples, "detach"):  # A torch tensor, which may need grad, lie on a GPU or be in bf16.
        return (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    try:
        return np.asarray(samples)
    except (ValueError, TypeError, RuntimeError):
        raise EspressoError(
            f"this {type(samples).__name__} does not form one array of samples.",
            "Give one utterance as one array or tensor. For a list of utterances, use encode_batch.",
        ) from None
