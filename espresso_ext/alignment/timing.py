"""Step 4 of alignment: finding the times of the phones by forced alignment."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.forced import Phone, force_align
from espresso_ext.kaldi.lang import NOISE, SILENCE, Lang
from espresso_ext.kaldi.likelihoods import Likelihoods
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.kaldi.phones import phones_of_pdfs
from espresso_ext.recognition.activity import Span

_GMM_WEIGHT, _NETWORK_WEIGHT = 0.15, 0.3
"""The weights of the two models' log scores."""
_UNKNOWN_COST = 0.5
"""The cost of a frame of <unk>, beyond that of the frame's best pdf."""
_FRAME_OFFSET = 0.015
"""A frame's window is 25 ms long. Its 10 ms are taken to begin this many seconds into it, as suited the dev set."""


class Chunk(NamedTuple):
    """Audio that is short enough for one forced alignment."""

    audio: Audio
    words: list[str]
    posteriors: np.ndarray
    """The network's [frames, phones] posteriors from the start of the audio. They may run on past its end."""


class TimedWord(NamedTuple):
    phones: list[Interval]
    posteriors: list[float]
    """The network's posterior for each phone, in that phone's frames."""

    @property
    def span(self) -> Span:
        return Span(self.phones[0].start, self.phones[-1].end)


class ForcedAligner(ABC):
    """`phones` lists the experiment's phones, in the order that the columns of the posteriors must have."""

    def __init__(self, gmm: Gmm) -> None:
        self._gmm = gmm
        names, self._phone_of_pdf = np.unique(phones_of_pdfs(gmm.path, gmm.model), return_inverse=True)
        self.phones: list[str] = names.tolist()
        self._column = {phone: number for number, phone in enumerate(self.phones)}

    def align(self, chunks: list[Chunk], lang: Lang, scratch: Path) -> Iterator[list[TimedWord]]:
        """The words of each chunk. A chunk whose words do not fit its audio gets none."""
        if not chunks:
            return
        scores = self._all_scores(chunks, scratch)
        aligned = force_align(self._gmm, lang, [chunk.words for chunk in chunks], scores, scratch)
        for chunk, words in zip(chunks, aligned, strict=True):
            yield [self._timed_word(phones, chunk) for phones in words]

    @abstractmethod
    def _all_scores(self, chunks: list[Chunk], scratch: Path) -> Iterator[np.ndarray]:
        """Each chunk's [frames, pdfs] scores."""

    @abstractmethod
    def _confidence(self, posteriors: np.ndarray) -> float:
        """One figure for a phone's posteriors in its frames."""

    def _with_unknown(self, scores: np.ndarray) -> np.ndarray:
        scores[:, self._phone_of_pdf == self._column[NOISE]] = scores.max(1, keepdims=True) - _UNKNOWN_COST
        return scores

    def _timed_word(self, phones: list[Phone], chunk: Chunk) -> TimedWord:
        def seconds(frame: int) -> float:
            return round(chunk.audio.start + _FRAME_OFFSET + frame * FRAME_SHIFT, 3)

        def posterior(phone: Phone) -> float:
            return self._confidence(chunk.posteriors[phone.first : phone.stop, self._column[phone.name]])

        intervals = [Interval(seconds(phone.first), seconds(phone.stop), phone.name) for phone in phones]
        return TimedWord(intervals, [posterior(phone) for phone in phones])


class HybridAligner(ForcedAligner):
    """Aligns with the GMM and the network together."""

    def __init__(self, gmm: Gmm) -> None:
        super().__init__(gmm)
        self._likelihoods = Likelihoods(gmm)

    def _all_scores(self, chunks: list[Chunk], scratch: Path) -> Iterator[np.ndarray]:
        features = self._likelihoods.features([chunk.audio for chunk in chunks], scratch)
        return map(self._scores, features, (chunk.posteriors for chunk in chunks))

    def _scores(self, features: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
        """The scores of the GMM's pdfs. The network knows better what is said, and the GMM where it begins."""
        count = min(len(features), len(posteriors))
        if not count:
            return np.empty((0, 0))
        features, posteriors = features[:count], posteriors[:count].astype(np.float32)
        silence, priors = posteriors[:, self._column[SILENCE]], posteriors[:, self._phone_of_pdf]
        speech = np.flatnonzero(silence <= max(0.5, silence.min()))
        scores = _GMM_WEIGHT * self._likelihoods(self._likelihoods.adapted(features, speech, priors))
        scores[silence == 1] = 0  # The GMM may never have heard a pause like this one.
        scores += _NETWORK_WEIGHT * np.log(priors)
        return self._with_unknown(scores)

    def _confidence(self, posteriors: np.ndarray) -> float:
        return float(posteriors.mean(dtype=np.float32))


class CtcAligner(ForcedAligner):
    """Aligns with the network alone. A letter lasts until the next one in its word, so most of its frames are blank."""

    def _all_scores(self, chunks: list[Chunk], scratch: Path) -> Iterator[np.ndarray]:
        for chunk in chunks:
            posteriors = chunk.posteriors[: max(int((chunk.audio.duration() - _FRAME_OFFSET) / FRAME_SHIFT), 0)]
            scores = _NETWORK_WEIGHT * np.log(posteriors[:, self._phone_of_pdf], dtype=np.float32)
            yield self._with_unknown(scores) if len(scores) else np.empty((0, 0))

    def _confidence(self, posteriors: np.ndarray) -> float:
        return float(posteriors.max())
