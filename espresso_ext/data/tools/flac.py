"""Copying utterances into a FLAC file."""

from collections.abc import Iterable
from pathlib import Path

import soundfile

from espresso_ext.data.audio import Audio
from espresso_ext.runtime.errors import EspressoError


def write_flac(file: Path, utterances: Iterable[Audio], rate: int, speed: float = 1) -> list[int]:
    """Write the utterances end to end as 16-bit mono, and return the sample at which each one ends.

    To change the speed, the audio is resampled to `rate / speed`, and stored as if its rate were `rate`.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    ends = [0]
    try:
        with soundfile.SoundFile(file, "w", rate, 1, "PCM_16") as copy:
            for audio in utterances:
                for block in audio.blocks(round(rate / speed)):
                    copy.write(block.clip(-1, 1))
                if copy.frames == ends[-1]:  # Neither a segment nor a FLAC file can be empty.
                    copy.write([0.0])
                ends.append(copy.frames)
        soundfile.read(file, start=ends[-1] - 1)  # libsndfile does not report a failure to write the last frame.
    except soundfile.LibsndfileError as error:
        raise EspressoError(
            f"{file} could not be written whole ({error.error_string.rstrip('.')}).",
            "Check the free disk space, and run the same command again.",
        ) from None
    return ends[1:]
