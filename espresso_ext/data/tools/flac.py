"""Copying utterances into a FLAC file."""

from collections.abc import Iterable
from pathlib import Path

import soundfile

from espresso_ext.data.audio import Audio


def write_flac(file: Path, utterances: Iterable[Audio], rate: int, speed: float = 1) -> list[int]:
    """Write the utterances end to end as 16-bit mono, and return the sample at which each one ends.

    To change the speed, the audio is resampled to `rate / speed`, and stored as if its rate were `rate`.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    ends = [0]
    with soundfile.SoundFile(file, "w", rate, 1, "PCM_16") as copy:
        for audio in utterances:
            for block in audio.blocks(round(rate / speed)):
                copy.write(block.clip(-1, 1))
            if copy.frames == ends[-1]:  # Neither a segment nor a FLAC file can be empty.
                copy.write([0.0])
            ends.append(copy.frames)
    return ends[1:]
