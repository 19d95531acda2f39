"""What a network hears in a recording: the probability of each letter or phone, and of a pause, in each frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_opening
from scipy.special import softmax

from espresso_ext.alignment.models import Model
from espresso_ext.data.audio import Audio
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.kaldi.ctc import SPACE
from espresso_ext.kaldi.lang import NOISE, SILENCE

PAUSE, BLANK, ANY_UNIT, ANY_SOUND, FIRST_UNIT = range(5)
"""The columns. A pause is silence or CTC's blank or space, `ANY_UNIT` is the likeliest letter or phone, and `ANY_SOUND`
is that or a pause. The model's own letters or phones follow."""
FRAME_OFFSET = 0.01
"""A frame's window is 25 ms long. Its own time is taken to begin this many seconds into it."""
_FLOOR = 1e-4
"""The lowest probability, since a network is often sure and wrong."""
_HYBRID_WEIGHT = 15.0
"""The weight of a second of a hybrid model's scores. A phone then counts about as much as CTC's frame for a letter."""
_ANY_UNIT_COST = 5.5
"""By this much, the likeliest unit scores less when the text does not name it."""
_QUIET_DECIBELS, _QUIET_SECONDS = 45, 0.16
"""Audio that is this far below the speech for this long is a pause. Networks hear speech in digital silence."""


@dataclass(frozen=True)
class Posteriors:
    values: np.ndarray
    """[frames, columns] probabilities."""
    frame_shift: float
    is_ctc: bool
    least_confidence: float = 0.0
    """That of the model."""

    def scores(self, frames: slice) -> np.ndarray:
        """Log probabilities, less that of each frame's best."""
        scores = np.log(self.values[frames].clip(_FLOOR), dtype=np.float32)
        scores -= scores[:, [ANY_SOUND]]
        scores[:, ANY_UNIT] -= _ANY_UNIT_COST
        scores[:, ANY_SOUND] = np.maximum(scores[:, ANY_UNIT], scores[:, PAUSE])
        return scores

    def speech(self) -> np.ndarray:
        """For each frame, by how much a pause scores less than the best."""
        pause, best = np.log(self.values[:, [PAUSE, ANY_SOUND]].clip(_FLOOR), dtype=np.float32).T
        return (best - pause) * self.weight

    def confidence(self, column: int, first: int, stop: int) -> float:
        """A unit's probability in its frames, as a share of the best. CTC gives a letter in only one or two of them."""
        values = self.values[first:stop, column].astype(np.float32) / self.values[first:stop, ANY_SOUND]
        return 0.0 if column < FIRST_UNIT else float(values.max() if self.is_ctc else values.mean())

    @property
    def weight(self) -> float:
        """How much a frame's score counts."""
        return 1 if self.is_ctc else _HYBRID_WEIGHT * self.frame_shift


def posteriors_of(model: Model, recordings: Sequence[Audio]) -> Iterator[Posteriors]:
    """Each recording's posteriors, in order. A long one reaches the network in parts."""
    shift, parts = model.frame_shift, [_parts(audio, model.frame_shift) for audio in recordings]
    outputs, columns = model.logits([part for each in parts for part in each]), _columns(model)
    for audio, own in zip(recordings, parts, strict=True):
        frames = max(int((audio.duration() - FRAME_OFFSET) / shift), 0)
        values = np.zeros((frames, FIRST_UNIT + len(model.units)), np.float16)
        values[:, [PAUSE, BLANK, ANY_SOUND]] = 1
        for part in own:
            logits, rows = next(outputs), values[round((part.start - audio.start) / shift) :]
            if count := min(len(logits), len(rows)):
                is_heard = ~_is_quiet(part, count, shift)
                rows[:count][is_heard] = summed(logits[:count][is_heard], columns, values.shape[1])
        yield Posteriors(values, shift, model.is_ctc, model.least_confidence)


def _parts(audio: Audio, shift: float) -> list[Audio]:
    """Parts of at most 20 s, each of which begins with a frame of the whole."""
    starts = [audio.start + round((part.start - audio.start) / shift) * shift for part in split_at_pauses(audio)]
    return [replace(audio, start=start, end=end) for start, end in zip(starts, [*starts[1:], audio.end], strict=True)]


def _columns(model: Model) -> np.ndarray:
    """The column of each of the network's outputs. That of unknown words gets `ANY_UNIT`, and is left out."""
    named = {unit: number for number, unit in enumerate(model.units, FIRST_UNIT)}
    named |= {SILENCE: BLANK, SPACE: PAUSE, NOISE: ANY_UNIT}
    return np.array([named[output] for output in model.outputs])


def summed(logits: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """[frames, outputs] logits to [frames, columns] probabilities."""
    sums = np.zeros((width, len(logits)), np.float32)
    shares = softmax(np.where(columns == ANY_UNIT, -np.inf, logits), axis=1)
    for column, share in zip(columns, shares.T, strict=True):
        sums[column] += share
    sums[PAUSE] += sums[BLANK]
    sums[ANY_UNIT] = sums[FIRST_UNIT:].max(0)
    sums[ANY_SOUND] = np.maximum(sums[ANY_UNIT], sums[PAUSE])
    return sums.T


def _is_quiet(audio: Audio, count: int, shift: float) -> np.ndarray:
    rate = 16000
    hop, samples = round(rate * shift), audio.read(rate)
    power = np.pad(samples, (0, count * hop))[: count * hop].reshape(count, hop).var(1)
    is_quiet = power <= max(np.quantile(power, 0.95) * 10 ** (-_QUIET_DECIBELS / 10), 1e-10)
    return binary_opening(is_quiet, np.ones(round(_QUIET_SECONDS / shift)))
