"""A stream of codes for each of several layers, whose features lie side by side in a frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from espresso_ext.quantizers.base import Count, Quantizer, quantizer_class
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import FrameSpec


class Streams(Quantizer):
    """One quantizer for each layer, all of one kind and size. A row holds the first stream's codes, then the next's.

    `arrays` holds each stream's arrays under a prefix, as in `stream0.codebooks`.
    """

    def __init__(self, streams: Sequence[Quantizer]) -> None:
        first, count = streams[0], len(streams)
        super().__init__(first.arrays, str(first.device))
        self.streams, self.num_streams = streams, count
        self.kind, self.stride, self.context = first.kind, first.stride, first.context
        self.num_codebooks, self.dim = count * first.num_codebooks, count * first.dim
        self.arrays = {
            f"stream{number}.{name}": array
            for number, each in enumerate(streams)
            for name, array in each.arrays.items()
        }

    @classmethod
    def of(cls, kind: str, count: int, arrays: dict[str, np.ndarray], device: str) -> "Streams":
        """The quantizer that has these `arrays`."""

        def stream(prefix: str) -> Quantizer:
            own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            return quantizer_class(kind)(own, device)

        return cls([stream(f"stream{number}.") for number in range(count)])

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Streams", int]:
        """Each stream is the quantizer that its layer would get alone."""
        kind, streams = quantizer_class(settings.type), []
        for number in range(settings.num_streams):
            (folder := scratch / f".stream{number}").mkdir(exist_ok=True)
            layer = _Columns(features, number, settings.num_streams)
            stream, frames = kind.train(layer, replace(settings, num_streams=1), device, folder)
            streams.append(stream)
        return cls(streams), frames

    @property
    def beam(self) -> int:
        return self.streams[0].beam

    @beam.setter
    def beam(self, beam: int) -> None:
        for each in self.streams:
            each.beam = beam

    def num_rows(self, frames: Count) -> Count:
        return self.streams[0].num_rows(frames)

    def centred_codebooks(self) -> Tensor:
        """Each stream has columns of its own. All get the same variance, since layers can differ greatly in scale."""
        each_stream = (each.centred_codebooks().flatten(0, 1) for each in self.streams)
        scaled = [vectors / vectors.norm().clamp_min(1e-30) for vectors in each_stream]
        return torch.block_diag(*scaled).unflatten(0, (self.num_codebooks, -1))

    def __reduce__(self) -> tuple[Any, ...]:
        *_, state = super().__reduce__()
        return type(self), (self.streams,), state

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        return torch.cat([stream._encode(layer, lengths) for stream, layer in self._layers(frames)], 1)

    def _costs(self, frames: Tensor) -> list[Tensor]:
        return [costs for stream, layer in self._layers(frames) for costs in stream._costs(layer)]

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        parts = zip(self.streams, np.hsplit(codes, self.num_streams), strict=True)
        return np.hstack([stream._decode(own) for stream, own in parts])

    def _layers(self, frames: Tensor) -> Iterator[tuple[Quantizer, Tensor]]:
        return zip(self.streams, map(Tensor.contiguous, frames.tensor_split(self.num_streams, 1)), strict=True)


class _Columns(Store):
    """The features of one layer, in a store of `count` layers."""

    def __init__(self, store: Store, number: int, count: int) -> None:
        self.path, self.dtype, self.width = store.path, store.dtype, store.width // count
        self.source = {"spec": FrameSpec.foreign(self.width, store.spec.frame_shift).to_dict()}
        self._store, self._columns = store, slice(number * self.width, (number + 1) * self.width)
        self._lengths = store.lengths()

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.ascontiguousarray(self._store.read(utterance, start, stop)[:, self._columns])
