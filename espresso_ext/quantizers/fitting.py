"""Training a quantizer from Python, on arrays or on a store."""

import heapq
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from espresso_ext.quantizers.kinds import check_number
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.quantizers.train import fit
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.base import Store
from espresso_ext.stores.held_out import divide, without
from espresso_ext.stores.opening import open_features, require_features
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer

_RUN_FRAMES = 1000
"""Arrays that do not all fit in memory are sampled in runs of at most this many frames."""


def fit_quantizer(
    arrays: Iterable[Any] | Mapping[Any, Any] | str | os.PathLike[str],
    kind: str = "kmeans",
    *,
    codebook_size: int | None = None,
    num_codebooks: int | None = None,
    device: str = "cpu",
    seed: int = 0,
    max_memory: int = 1024,
    frame_shift: float | None = None,
    num_streams: int | None = None,
    **options: Any,
) -> "Quantizer":
    """Train a quantizer. Keep it with `quantizer.save(folder)`.

    `arrays` holds each utterance's [T, D] frames, in numpy or torch: a list, a generator, a mapping, or a single array.
    In a padded [B, T, D] batch, the frames of zeros are left out.
    It may also be a store of features or its path, and the quantizer then remembers their encoder and layer.
    Of a store that holds several splits, only train is used.
    `frame_shift` is the seconds between the frames of arrays, 0.02 by default. `num_streams` is the number of layers
    that lie side by side in them, 1 by default. A store knows both.

    If the frames exceed `max_memory` megabytes, a random sample of them is used. The other arguments, and the kind's
    own `options`, are those of steps/train_quantizer.py.
    """
    streams = 1 if num_streams is None else num_streams
    settings = QuantizerSettings(kind, num_codebooks or 0, codebook_size or 0, seed, max_memory, options, streams)
    features: Store
    if isinstance(arrays, str | os.PathLike | Store):
        features = require_features(arrays) if isinstance(arrays, Store) else open_features(Path(arrays))
        spec = features.spec
        settings = settings if spec.is_foreign else replace(settings, num_streams=spec.num_streams)
        if frame_shift not in (None, spec.frame_shift) or num_streams not in (None, settings.num_streams):
            raise EspressoError(
                f"{features.path} has frame_shift={spec.frame_shift} and num_streams={spec.num_streams}.",
                "Drop those keywords, or give `store.values()` in place of the store.",
            )
        settings = settings.completed(features.width)
        features = without(*divide(features))
    else:
        if frame_shift is not None:
            frame_shift = check_number("frame_shift", frame_shift, 1e-5, 60, whole=False)
        utterances = _checked_frames(arrays)
        first = next(utterances, None)
        if first is None:
            raise EspressoError("there are no arrays to train on.", "Give a [T, D] array for each utterance.")
        settings = settings.completed(first.shape[1])
        runs = _sample_stream(chain([first], utterances), settings.frames_in_memory(first.shape[1]), settings.seed)
        features = _MemoryStore(runs, FrameSpec.foreign(first.shape[1], frame_shift))
    with tempfile.TemporaryDirectory() as scratch:
        return fit(features, settings, device, Path(scratch))[0]


def _checked_frames(arrays: Any) -> Iterator[np.ndarray]:
    """Each utterance's frames as a finite float32 array, all of one dimension."""
    from espresso_ext.quantizers.base import as_array, as_finite, as_frames

    if getattr(arrays, "ndim", None) == 3:  # A batch from `encode_batch`, whose padding is frames of zeros.
        arrays = [frames[frames.any(1)] for frames in map(as_array, arrays)]
    if getattr(arrays, "ndim", None) == 2 or not isinstance(arrays, Iterable):
        arrays = [arrays]
    dim = None
    for name, values in arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays):
        frames = as_frames(values, dim, f"array {name}")
        dim = frames.shape[1]
        yield as_finite(frames, f"array {name}").numpy()


def _sample_stream(utterances: Iterable[np.ndarray], limit: int, seed: int) -> list[np.ndarray]:
    """A uniform random sample of runs of frames, just enough for `limit` frames. The stream is read once."""
    runs = (each[start : start + _RUN_FRAMES] for each in utterances for start in range(0, len(each), _RUN_FRAMES))
    random, frames = np.random.default_rng(seed), 0
    kept: list[tuple[float, int, np.ndarray]] = []
    for number, run in enumerate(runs):
        heapq.heappush(kept, (random.random(), number, run.copy()))  # A generator may reuse its buffer.
        frames += len(run)
        while frames - len(kept[0][2]) >= max(limit, 1):
            frames -= len(heapq.heappop(kept)[2])
    return [run for _, _, run in sorted(kept, key=lambda entry: entry[1])]


class _MemoryStore(Store):
    """Arrays in memory, behind the interface that training reads."""

    def __init__(self, arrays: list[np.ndarray], spec: FrameSpec) -> None:
        self._arrays = {str(number): array for number, array in enumerate(arrays)}
        self.path = Path("the input")  # Messages name a store by its path.
        self.dtype, self.width, self.source = np.dtype(np.float32), spec.dim, {"spec": spec.to_dict()}
        self._lengths = {name: len(array) for name, array in self._arrays.items()}

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._arrays[utterance][start:stop].copy()
