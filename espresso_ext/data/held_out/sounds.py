"""Recognising audio by its content, under any name and in any format.

Two fingerprints are taken. For the first, the samples are cut wherever a hash of three of them has a certain value, as
in content-defined chunking. So the same samples give the same pieces, wherever they lie in a recording. The second is
the phases of a spectrum, which survive resampling, lossy compression and a change of volume (GCC-PHAT).
"""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from xxhash import xxh3_64_intdigest

from espresso_ext.data.audio import Audio

_FACTORS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)
_CUT_BITS = 8  # A piece has 2^8 samples on average.
_FEWEST_SAMPLES = 32
_SILENT_RANGE = 16  # In steps of 16-bit audio. A-law has no zero, and is silent at -8 and 8.
_SHARED_SECONDS = 1.0

_RATE, _FFT_SIZE = 4000, 8192  # Two seconds below 2 kHz, which codecs keep best.
_SHORTEST_SECONDS = 0.25
_SLACK_SECONDS = 0.15  # An encoder may add this much padding.
_COMPARED = 20
_LEAST_CORRELATION = 0.65
"""In AN4 and Asterisk, other utterances reach 0.48. Copies in MP3, Opus, Vorbis, mu-law and GSM have 0.75 or more."""


@dataclass(eq=False)
class Sound:
    """The fingerprints of an utterance."""

    words: str
    seconds: float
    pieces: dict[int, float]
    """The seconds of each different piece that is not silent, by its hash."""
    audible_seconds: float
    phases: np.ndarray | None

    @classmethod
    def of(cls, audio: Audio, words: str) -> "Sound":
        seconds, (pieces, audible) = audio.duration(), _pieces(audio)
        return cls(words, seconds, pieces, audible, _phases(audio, seconds) if audible >= _SHORTEST_SECONDS else None)


class SoundIndex:
    """Sounds, among which the original of a copy can be found."""

    def __init__(self) -> None:
        self._owners: dict[int, Sound] = {}
        self._by_duration: list[Sound] = []

    def add(self, sound: Sound) -> None:
        self._owners |= {piece: sound for piece in sound.pieces if piece not in self._owners}
        if sound.phases is not None:
            insort(self._by_duration, sound, key=attrgetter("seconds"))

    def original_of(self, sound: Sound) -> Sound | None:
        return self._with_same_samples(sound) or self._with_same_phases(sound)

    def _with_same_samples(self, sound: Sound) -> Sound | None:
        """One with which it shares a second of samples, or half of the shorter one's."""
        shared: dict[Sound, float] = defaultdict(float)
        for piece, seconds in sound.pieces.items():
            if other := self._owners.get(piece):
                shared[other] += seconds
        for other in sorted(shared, key=shared.__getitem__, reverse=True):
            if shared[other] >= min(_SHARED_SECONDS, sound.audible_seconds / 2, other.audible_seconds / 2):
                return other
        return None

    def _with_same_phases(self, sound: Sound) -> Sound | None:
        """Only the likeliest are compared: those with the same words, and then those of the nearest duration."""
        if sound.phases is None:
            return None
        first = bisect_left(self._by_duration, sound.seconds - _SLACK_SECONDS, key=attrgetter("seconds"))
        stop = bisect_left(self._by_duration, sound.seconds + _SLACK_SECONDS, key=attrgetter("seconds"))
        near = self._by_duration[first:stop]
        near.sort(key=lambda other: (other.words != sound.words, abs(other.seconds - sound.seconds)))
        for other in near[:_COMPARED]:
            # The longer transform interpolates, since the shift is seldom a whole number of samples.
            by_shift = 2 * np.fft.irfft(sound.phases.conj() * other.phases, 2 * _FFT_SIZE)
            if np.abs(by_shift).max() >= _LEAST_CORRELATION:
                return other
        return None


def _pieces(audio: Audio) -> tuple[dict[int, float], float]:
    """The seconds of each different piece, and those of all the pieces with their repeats."""
    rate, seconds, total = audio.header()[1], dict[int, float](), 0.0
    for block in filter(len, audio.blocks(rate)):
        samples = np.rint(block * 32768).astype(np.int32)
        bits = samples.view(np.uint32)
        hashes = bits[:-2] * _FACTORS[0] + bits[1:-1] * _FACTORS[1] + bits[2:] * _FACTORS[2]
        starts = np.union1d([0], np.flatnonzero(hashes >> (32 - _CUT_BITS) == 1))
        stops = np.append(starts[1:], len(samples))
        ranges = np.maximum.reduceat(samples, starts) - np.minimum.reduceat(samples, starts)
        sizes = np.add.reduceat(samples != 0, starts, dtype=np.int32)  # Padding with zeros adds no length.
        kept = (sizes >= _FEWEST_SAMPLES) & (ranges > _SILENT_RANGE)
        for start, stop, size in np.column_stack([starts, stops, sizes])[kept].tolist():
            seconds[xxh3_64_intdigest(samples[start:stop].data)] = size / rate
        if audible := int(sizes[kept].sum()) / rate:
            # A tone repeats a few short pieces, so only the block as a whole shows that it has been copied.
            seconds[xxh3_64_intdigest(samples.data)] = audible
            total += audible
    return seconds, total


def _phases(audio: Audio, seconds: float) -> np.ndarray:
    """The spectrum of the utterance's middle, with each bin scaled to 1."""
    length = min(seconds, _FFT_SIZE / _RATE)
    start = audio.start + (seconds - length) / 2
    samples = replace(audio, start=start, end=start + length).read(_RATE)
    spectrum = np.fft.rfft(samples * np.hanning(len(samples)), _FFT_SIZE)
    return (spectrum / np.maximum(np.abs(spectrum), 1e-12)).astype(np.complex64)
