"""The network's posteriors of the phones, which decoding leaves behind for the later steps of alignment."""

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.kaldi.mfcc import FRAME_SHIFT

_FLOOR = 1e-4
"""The lowest posterior of a phone. It also keeps the network from overruling the GMM outright."""


class Posteriors:
    """A [frames, phones] matrix for one utterance, with a frame every 10 ms. It is filled in part by part."""

    def __init__(self, audio: Audio, num_phones: int) -> None:
        self._start = audio.start
        self._rows = np.full((round(audio.duration() / FRAME_SHIFT), num_phones), _FLOOR, np.float16)

    def since(self, seconds: float) -> np.ndarray:
        """A view of the rows from this time in the recording onwards."""
        return self._rows[round((seconds - self._start) / FRAME_SHIFT) :]

    def fill(self, seconds: float, values: np.ndarray) -> None:
        """Set the rows that start at this time in the recording."""
        rows = self.since(seconds)[: len(values)]
        rows[:] = values[: len(rows)].clip(_FLOOR)
