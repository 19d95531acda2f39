"""Cutting a long recording where it is quietest."""

from dataclasses import replace

import numpy as np

from espresso_ext.compute.windows import cut
from espresso_ext.data.audio import Audio

_RATE, _STEPS_A_SECOND = 8000, 100
_SHORTEST, _LONGEST, _PAUSE = 500, 2000, 30
"""In steps. Encoders and acoustic models are trained on utterances of seconds, and do worse on minutes."""


def split_at_pauses(audio: Audio) -> list[Audio]:
    """Consecutive parts of 5 to 20 s that make up all of it. Shorter audio stays whole."""
    if audio.duration() * _STEPS_A_SECOND <= _LONGEST:
        return [audio]
    hop = _RATE // _STEPS_A_SECOND
    blocks = (window.values for window in cut(audio.blocks(_RATE), hop, 1 << 14, 0))
    energy = np.concatenate([block[: len(block) // hop * hop].reshape(-1, hop).var(1) for block in blocks])
    loudness, cuts = np.convolve(energy, np.hanning(_PAUSE), "same"), [0]
    while len(loudness) - cuts[-1] > _LONGEST:
        first = cuts[-1] + _SHORTEST
        cuts.append(first + int(loudness[first : min(cuts[-1] + _LONGEST, len(loudness) - _SHORTEST)].argmin()))
    starts = [audio.start + step / _STEPS_A_SECOND for step in cuts]
    return [replace(audio, start=start, end=end) for start, end in zip(starts, [*starts[1:], audio.end], strict=True)]
