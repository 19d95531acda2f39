"""Checking the samples that a user passes in Python, and bringing them to mono at the encoder's rate."""

from numbers import Real
from typing import Any

import numpy as np
import soxr

from espresso_ext.data.samples import mix_down, scale_problem
from espresso_ext.runtime.errors import EspressoError

_MAX_CHANNELS = 8
_MIN_RATE, _MAX_RATE = 1000, 10_000_000


def check_rate(rate: object) -> None:
    if not isinstance(rate, Real) or not _MIN_RATE <= float(rate) <= _MAX_RATE:
        raise EspressoError(
            "the samples have no sample rate." if rate is None else f"the sample rate is {rate!s:.40}.",
            "Give it in Hz after the samples, as in (samples, 16000). encode_batch takes it by name, as rate=16000.",
        )


def check_scale(samples: np.ndarray, name: str = "the samples") -> None:
    if problem := scale_problem(samples):
        raise EspressoError(f"{name} {problem}.", "Check how the audio was loaded.")


def mono_wave(samples: Any, rate: float | None, target: float | None, is_one_utterance: bool = False) -> np.ndarray:
    """One utterance as mono float32 samples at the rate `target`.

    `samples` is an array, a list or a tensor, of floats from -1 to 1 or of int16 or int32. Up to 8 channels are its
    columns. Rows could as well be a batch, so they count as channels only with `is_one_utterance`.
    """
    check_rate(rate)
    samples = _as_array(samples)
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
        raise EspressoError(
            f"the samples are {samples.dtype} of shape {samples.shape}.",
            "Give floats, int16 or int32, as [samples] or [samples, channels]. For a batch, use encode_batch.",
        )
    if samples.ndim == 1 or not samples.size:
        samples = samples.reshape(-1, 1)
    elif samples.shape[1] > _MAX_CHANNELS:
        if len(samples) > (_MAX_CHANNELS if is_one_utterance else 1):
            raise EspressoError(
                f"samples of shape {samples.shape} may be a batch of {len(samples)} utterances.",
                f"For a batch, use encode_batch. For up to {_MAX_CHANNELS} channels of one utterance, give samples.T.",
            )
        samples = samples.T
    full_scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    check_scale(samples := np.divide(samples, full_scale, dtype=np.float32))
    wave = mix_down(samples)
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
