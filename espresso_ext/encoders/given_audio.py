"""The forms in which `Tokenizer`, `Encoder` and `Recognizer` take one utterance."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from soundfile import SoundFile

from espresso_ext.data.audio import Audio, BadAudio, Clip, HeldFile
from espresso_ext.encoders.waves import mono_wave
from espresso_ext.runtime.errors import EspressoError, some


@dataclass(frozen=True)
class _Samples(Audio):
    """Samples in memory. They are read as a file is, and so give the same result."""

    sound: SoundFile = field(kw_only=True, compare=False)

    def open(self) -> SoundFile:
        return self.sound


def as_audio(audio: Any, rate: Any = None, name: str = "<audio>", rows_are_channels: bool = False) -> Audio:
    """One utterance, from any form that `AudioPipeline.__call__` lists. `rate` is for samples that state none."""
    if hasattr(audio, "get_all_samples"):  # torchcodec's AudioDecoder, which `datasets` gives from version 4 on.
        decoded = audio.get_all_samples()
        audio = {"array": decoded.data, "sampling_rate": decoded.sample_rate}
    if isinstance(audio, Mapping):
        audio, rate, rows_are_channels = _content(audio), audio.get("sampling_rate", rate), True
    if isinstance(audio, str | os.PathLike):
        return Audio.of_file(Path(audio).stem, Path(audio))
    if isinstance(audio, io.TextIOBase):
        raise EspressoError("the audio file is open as text.", 'Open it with "rb".')
    if hasattr(audio, "read"):
        audio = audio.read()
    if isinstance(audio, bytes | bytearray | memoryview):
        audio = _decoded(bytes(audio), name)
    if isinstance(audio, tuple) and len(audio) == 2:
        audio, rate = audio
    if isinstance(audio, list) and audio and isinstance(audio[0], str | os.PathLike | bytes | Mapping):
        raise EspressoError("the audio is a list of files.", "Make one call for each, or use encode_batch.")
    wave = io.BytesIO(mono_wave(audio, rate, rate, rows_are_channels).tobytes())
    return _Samples(name, "the array", sound=SoundFile(wave, "r", round(rate), 1, "FLOAT", format="RAW"))


def _content(audio: Mapping[str, Any]) -> Any:
    """The `path` beside samples or bytes is only a name, which may be another machine's."""
    for key in ("array", "bytes", "path"):
        if audio.get(key) is not None:
            return audio[key]
    raise EspressoError(
        f"the audio is a dict with no array, bytes or path. Its keys are {some(map(str, audio)) or 'none'}.",
        'Of a dataset\'s row, give the audio column, as in row["audio"].',
    )


def _decoded(content: bytes, name: str) -> tuple[np.ndarray, int]:
    if not content:
        raise EspressoError(f"utterance {name}: the file is empty.", "If it has been read already, call its seek(0).")
    clip = Clip(name, "the file", file=HeldFile(content))
    try:
        return clip.read(rate := clip.header()[1]), rate
    except BadAudio as error:
        remedy = "Give a whole audio file, with its header. Give raw samples as an array, with their rate."
        raise EspressoError(str(error).partition("\n")[0], remedy) from None
