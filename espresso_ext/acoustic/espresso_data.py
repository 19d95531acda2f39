"""Espresso's json data: one object for each split, keyed by utterance."""

import re
from collections import Counter
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.data.fingerprints import audio_files
from espresso_ext.kaldi.alignments import HeldAlignments
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, read_json
from espresso_ext.stores.layouts.ark import checked_place, kaldi_reader, matrix_shape, read_matrix
from espresso_ext.stores.layouts.base import ForeignStore

_FRAME_SHIFT, _FRAME_LENGTH, _CEPSTRA = 0.01, 0.025, 40


class JsonStore(ForeignStore):
    """Each entry's `feat` matrix or, if it has none, the MFCCs of its `wave` or `command`."""

    def __init__(self, path: Path) -> None:
        self.path, self.entries = path, _read_entries(path)
        width = self._shape(next(iter(self.entries)))[1]
        shapes, files = [], list[str | Path]()
        for key, entry in self.entries.items():
            frames = str(entry.get("utt2num_frames", ""))
            shapes.append((key, int(frames), width) if frames.isdecimal() else (key, *self._shape(key)))
            if "feat" in entry:
                files.append(re.sub(r":\d+(\[.*\])?$", "", entry["feat"]))
            else:
                files += audio_files([self._audio(key)])
        super().__init__(path, shapes, np.dtype(np.float32), [path], _FRAME_SHIFT)
        self.id = Fingerprint(self.id, recordings=files)

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        entry = self.entries[utterance]
        frames = read_matrix(entry["feat"]) if "feat" in entry else _mfcc(self._audio(utterance))
        expected = self._lengths[utterance]
        if len(frames) != expected or (expected and frames.shape[1] != self.width):
            raise EspressoError(
                f"{self.path} gives {utterance} {expected} frames of {self.width}, but it has {frames.shape}.",
                "Write the json again from these features.",
            )
        return frames.reshape(-1, self.width)[start:stop]

    def places(self, field: str) -> dict[str, str]:
        """Each utterance's `file:offset` for an alignment or a numerator, where it has one."""
        places = {key: entry[field] for key, entry in self.entries.items() if entry.get(field)}
        if not places:
            raise EspressoError(f"no entry of {self.path} has a field `{field}`.", "Add it, or change the criterion.")
        return places

    def alignments(self) -> HeldAlignments:
        def read(utterance: str, place: str) -> tuple[str, np.ndarray]:
            with kaldi_reader(f"{place} ({self.path}, the alignment of {utterance})") as kaldi:
                return utterance, np.array(kaldi.read_int32_vector(checked_place(place)), np.int32)

        return HeldAlignments(Path(f"{self.path}'s alignments"), starmap(read, self.places("alignment").items()), [])

    def _shape(self, utterance: str) -> tuple[int, int]:
        if "feat" in self.entries[utterance]:
            return matrix_shape(self.entries[utterance]["feat"], f"{self.path}, utterance {utterance}")
        samples, rate, _ = self._audio(utterance).header()
        return _num_frames(samples, rate), _CEPSTRA

    def _audio(self, utterance: str) -> Audio:
        entry = self.entries[utterance]
        if "wave" in entry:
            return Audio.of_file(utterance, Path(entry["wave"]))
        return Audio(utterance, entry["command"].strip().removesuffix("|") + "|")


def is_espresso_json(path: Path) -> bool:
    """Whether the file is a JSON object, and none of our own JSON files. lhotse's manifests are lists."""
    if path.suffix != ".json" or not path.is_file() or path.name in ("step.json", "store.json"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(100).lstrip().startswith("{")


def _read_entries(path: Path) -> dict[str, dict[str, Any]]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise EspressoError(f"{path} has {some(repeated)} twice.", "Keep one entry for each.")
        return dict(pairs)

    entries = read_json(path, object_pairs_hook=unique)
    if not isinstance(entries, dict) or not entries:
        raise EspressoError(f"{path} has no utterances.", "Write one object, with an entry for each utterance's id.")
    for key, entry in entries.items():
        sources = (
            [entry[name] for name in ("feat", "wave", "command") if name in entry] if isinstance(entry, dict) else []
        )
        if not sources or not isinstance(sources[0], str) or key.split() != [key]:
            raise EspressoError(
                f"{path}: {key!r} has no feat, wave or command, or has a space in its id.", "Correct the entry."
            )
    return entries


def _num_frames(samples: int, rate: int) -> int:
    return max(0, (samples - int(_FRAME_LENGTH * rate)) // int(_FRAME_SHIFT * rate) + 1)


def _mfcc(audio: Audio) -> np.ndarray:
    """Kaldi's high-resolution MFCCs, without dither, at the recording's own rate."""
    import kaldi_native_fbank

    options, rate = kaldi_native_fbank.MfccOptions(), audio.header()[1]
    options.frame_opts.samp_freq, options.frame_opts.dither, options.use_energy = rate, 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq, options.num_ceps = _CEPSTRA, -400, _CEPSTRA
    computer = kaldi_native_fbank.OnlineMfcc(options)
    for samples in audio.blocks(rate):
        computer.accept_waveform(rate, (32768 * samples).tolist())
    return np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)], np.float32).reshape(-1, _CEPSTRA)
