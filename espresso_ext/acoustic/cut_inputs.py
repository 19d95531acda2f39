"""A manifest of lhotse's cuts as an acoustic model's inputs. Training reads them through the data module."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.data.manifests import read_cuts
from espresso_ext.encoders.checkpoints.checkpoint import FBANK, Checkpoint
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint
from espresso_ext.stores.layouts.base import ForeignStore
from espresso_ext.stores.layouts.cuts import MEMORY


def has_cut_inputs(path: Path) -> bool:
    """Whether this is a manifest of cuts with features or audio. Cuts with an encoder's frames are ordinary stores."""
    if not (path.is_file() and ".jsonl" in path.suffixes):
        return False
    first = next(iter(read_cuts(path, lazy=True)), None)
    return first is not None and (first.has_features or first.has_recording) and not first.has_custom(MEMORY)


def files_of(cut: Any, audio: bool) -> Iterator[str | Path]:
    """A cut's audio files, or those of its features."""
    for each in [track.cut for track in cut.tracks] if hasattr(cut, "tracks") else [cut]:
        if audio and getattr(each, "recording", None):
            for source in each.recording.sources:
                if source.type == "file":
                    yield source.source
        elif not audio and getattr(each, "features", None) and each.features.storage_path:
            folder = Path(each.features.storage_path)
            yield folder / each.features.storage_key if folder.is_dir() else folder


class CutInputs(ForeignStore):
    """The cuts' stored features or, if they have none, fbank of their audio. A lazy manifest stays on disk."""

    def __init__(self, path: Path) -> None:
        from espresso_ext.datamodule.features import count_frames

        self.cuts = read_cuts(path)
        first = next(iter(self.cuts))
        self.on_the_fly, fbank = not first.has_features, Checkpoint.open(FBANK)
        self.has_codes = first.has_custom("codebook_indexes")
        rates: set[int] = set()
        files: set[str | Path] = set()

        def shape(cut: Any) -> tuple[str, int, int]:
            files.update(files_of(cut, self.on_the_fly))
            if self.on_the_fly:
                rates.add(cut.sampling_rate)
                return cut.id, count_frames(cut), fbank.dim
            if not cut.has_features:
                raise EspressoError(f"{path}: cut {cut.id} has no features.", "Give all the cuts features, or none.")
            return cut.id, cut.num_frames, cut.num_features

        super().__init__(path, map(shape, self.cuts), np.dtype(np.float32), [path], first.frame_shift)
        self.id = Fingerprint(self.id, recordings=files)
        if self.on_the_fly:
            spec = replace(fbank.spec(0), narrow_rate=fbank.narrow_rate(rates))
            self.source = {"spec": spec.to_dict(), "precision": "fp32"}
        self._ahead: Iterator[Any] = iter(())
        self._last: tuple[str, np.ndarray] = "", np.empty(0)

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """This is fast only if utterances are read in the manifest's order."""
        from espresso_ext.datamodule.features import load_features

        frames = self._lengths[utterance]
        if self._last[0] != utterance:
            if (cut := next((each for each in self._ahead if each.id == utterance), None)) is None:
                self._ahead = iter(self.cuts)
                cut = next(each for each in self._ahead if each.id == utterance)
            self._last = utterance, load_features(cut, self.on_the_fly)[:frames]
        return self._last[1][start:stop].copy()
