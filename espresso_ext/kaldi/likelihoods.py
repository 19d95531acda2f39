"""A GMM's log-likelihoods as matrices, so that they can be combined with a network's scores."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import correlate1d

from espresso_ext.data.audio import Audio
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.mfcc import compute_mfccs
from espresso_ext.runtime.output import read_record
from espresso_ext.stores.layouts.ark import read_matrix

MAX_SECONDS = 59
"""The longest audio whose MFCCs Kaldi computes in one piece."""
_NUM_MFCCS = 13
_DELTA = np.arange(-2, 3) / 10  # The window of Kaldi's add-deltas.
_ADAPTATION_FRAMES, _ADAPTATION_STEPS = 300, 2
_TINY = 1e-30


class Likelihoods:
    """The diagonal Gaussians of a model that `train_gmm` made."""

    def __init__(self, gmm: Gmm) -> None:
        self._rate = read_record(gmm.path)["result"]["sample_rate"]
        command = ["gmm-copy", "--binary=false", str(gmm.model.absolute()), "-"]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        constants, scaled_means, precisions = (
            [np.array(values.split(), np.float32) for values in re.findall(rf"<{name}>\s*\[([^\]]*)\]", text)]
            for name in ("GCONSTS", "MEANS_INVVARS", "INV_VARS")
        )
        self._sizes, self._constants = np.array([len(each) for each in constants]), np.concatenate(constants)
        self._scaled_means = np.concatenate(scaled_means).reshape(len(self._constants), -1)
        self._precisions = np.concatenate(precisions).reshape(len(self._constants), -1)

    def features(self, parts: list[Audio], scratch: Path) -> Iterator[np.ndarray]:
        """Each part's MFCCs with deltas, and with no mean subtracted."""
        places = compute_mfccs(
            [replace(part, utterance=str(n)) for n, part in enumerate(parts)], self._rate, scratch, 1
        )
        for number in map(str, range(len(parts))):
            mfcc = read_matrix(f"{scratch}/{places[number][1]}") if number in places else np.empty((0, _NUM_MFCCS))
            deltas = (correlate1d(mfcc, window, 0, mode="nearest") for window in (_DELTA, np.convolve(_DELTA, _DELTA)))
            yield np.hstack([mfcc, *deltas], dtype=np.float32)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """[T, pdfs] log-likelihoods, less a constant for each frame."""
        sums = np.add.reduceat(self._relative(frames), np.cumsum(self._sizes) - self._sizes, axis=1)
        return np.log(sums + _TINY)

    def adapted(self, frames: np.ndarray, speech: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """The frames plus the offset that makes those at `speech` likeliest, given each frame's [T, pdfs] priors.

        This takes the place of the speaker's mean, which would depend on how long the pauses are.
        """
        frames, chosen = frames.copy(), speech[:: len(speech) // _ADAPTATION_FRAMES + 1]
        mfcc, priors = frames[:, :_NUM_MFCCS], np.repeat(priors[chosen], self._sizes, axis=1)
        mfcc -= mfcc[speech].mean(0)
        for _ in range(_ADAPTATION_STEPS):
            shares = self._relative(frames[chosen]) * priors + _TINY
            shares /= shares.sum(1, keepdims=True)
            scaled_means, precisions = (
                shares @ each[:, :_NUM_MFCCS] for each in (self._scaled_means, self._precisions)
            )
            mfcc += (scaled_means - precisions * mfcc[chosen]).sum(0) / precisions.sum(0)
        return frames

    def _relative(self, frames: np.ndarray) -> np.ndarray:
        """Each Gaussian's weighted likelihood, divided by that of the frame's best."""
        scores = self._constants + frames @ self._scaled_means.T - (frames * frames / 2) @ self._precisions.T
        scores -= scores.max(1, keepdims=True)
        return np.exp(scores.clip(np.log(_TINY), out=scores), out=scores)
