"""Fingerprints of audio that survive another name, another lossless format, and trimming or padding.

The samples are cut wherever a hash of three of them has a certain value, as in content-defined chunking. So the same
samples give the same pieces, wherever they lie in a recording.
"""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from espresso_ext.data.audio import Audio

_FACTORS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)
_CUT_BITS = 8  # A piece has 2^8 samples on average.
_FEWEST_SAMPLES = 32
_SILENT_RANGE = 16  # In steps of 16-bit audio. A-law has no zero, and is silent at -8 and 8.


class Pieces(NamedTuple):
    """The pieces of an utterance that are not silent."""

    seconds: dict[int, float]
    """The length of each different piece, by its hash."""
    total: float
    """The length of all the pieces, with their repeats."""


def pieces_of(audio: Audio) -> Pieces:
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
        if sound := int(sizes[kept].sum()) / rate:
            # A tone repeats a few short pieces, so only the block as a whole shows that it has been copied.
            seconds[xxh3_64_intdigest(samples.data)] = sound
            total += sound
    return Pieces(seconds, total)
