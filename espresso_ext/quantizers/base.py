"""The interface of every quantizer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import torch
import xxhash
from torch import Tensor

from espresso_ext.compute.backends import plain_ops
from espresso_ext.compute.device import choose_device, to_device
from espresso_ext.compute.threads import parallel_map
from espresso_ext.compute.transfers import Download
from espresso_ext.compute.windows import Window, cut
from espresso_ext.quantizers.durations import RunSearch
from espresso_ext.quantizers.header import ARRAYS_FILE, Header
from espresso_ext.quantizers.kinds import DEFAULT_BEAM, check_duration_penalty, find_kind
from espresso_ext.quantizers.ops import block_rows, kernels_of
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import CodeSpec, FrameSpec

Count = TypeVar("Count", int, np.ndarray)

_CPU_WINDOW_ROWS, _GPU_WINDOW_ROWS = 512, 32_768
"""A long utterance is encoded in windows of this many rows of codes."""


class Quantizer(ABC):
    """Turns [T, D] frames into [T, C] codes, and codes back into frames. Several threads may use one at once.

    A subclass sets `kind`, and implements `train` and `_encode`. All of its state is in `arrays`, which is what
    gets saved and pickled. One of them is `codebooks`, of shape [C, K, D]. `train` should call
    `outliers.clip_outliers` on its sample of frames.

    One that looks at neighbouring frames sets `context`. One that lowers the frame rate sets `stride` and overrides
    `num_rows`. To take a duration penalty, implement `_costs` and set `has_duration_penalty` in its `Kind`.
    """

    kind: str
    """Its name in `KINDS`."""
    num_streams = 1
    """The number of layers in a frame. Each has an equal share of the columns and of the codebooks."""
    stride = 1
    """The number of frames for each row of codes."""
    context = 0
    """The number of rows on each side whose frames affect a row's codes."""
    beam = DEFAULT_BEAM
    """The number of paths that the search keeps, in a quantizer that searches."""

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        self.arrays, self.device = arrays, choose_device(device)
        self.num_codebooks, self.codebook_size, self.dim = arrays["codebooks"].shape
        self._ops = plain_ops(self.device)
        self._duration_penalty = 0.0
        self.precision: str | None = None
        """The precision of the encoder that made the training features, if it is known."""

    @classmethod
    @abstractmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Quantizer", int]:
        """Return a trained quantizer and the number of frames that it saw.

        Hidden files in the folder `scratch` survive an interrupted run, and are removed after a finished one.
        """

    @cached_property
    def features(self) -> FrameSpec:
        """The features that it was trained on. Until they are set, they are taken to be 20 ms apart."""
        return FrameSpec.foreign(self.dim)

    @property
    def duration_penalty(self) -> float:
        """The cost of each change of code, in squared distances between neighbouring centroids. It may be set."""
        return self._duration_penalty

    @duration_penalty.setter
    def duration_penalty(self, penalty: float) -> None:
        self._duration_penalty = check_duration_penalty(penalty, self.kind, self.num_codebooks // self.num_streams)

    @property
    def frame_shift(self) -> float:
        """The seconds from one row of codes to the next."""
        return self.features.frame_shift * self.stride

    def num_rows(self, frames: Count) -> Count:
        """The number of rows of codes for an utterance of this many frames."""
        return frames

    def encode(self, frames: np.ndarray | Tensor) -> np.ndarray:
        """The [T, C] codes of one utterance's [T, D] frames."""
        return np.concatenate(list(self.encode_pieces([frames])))

    def encode_pieces(self, pieces: Iterable[np.ndarray | Tensor]) -> Iterator[np.ndarray]:
        """The codes of one utterance whose frames come a piece at a time. Few frames are held at once."""
        size = (_CPU_WINDOW_ROWS if self.device.type == "cpu" else _GPU_WINDOW_ROWS) + 16 * self.context
        windows = cut((as_frames(piece, self.dim) for piece in pieces), self.stride, size, self.context)
        if self.duration_penalty:
            return iter([self._encode_runs((as_finite(window.values) for window in windows), [0])])
        return parallel_map(self._encode_window, windows, self.device)

    def encode_packed(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        """The codes of a batch: [N, D] frames of utterances laid end to end, with each utterance's number of frames.

        Returns int64 codes on the quantizer's device, `num_rows(length)` rows for each utterance in turn. They do not
        depend on the other utterances. The call waits for a GPU only with a duration penalty, and it does not look
        for NaN in the frames.
        """
        if frames.ndim != 2 or frames.shape != (sum(lengths), self.dim) or min(lengths, default=0) < 0:
            raise EspressoError(
                f"the frames have the shape {tuple(frames.shape)}, and their lengths add up to {sum(lengths)}.",
                f"Give [N, {self.dim}] frames, and lengths that add up to N.",
            )
        if len(frames) == 0:
            return torch.empty(0, self.num_codebooks, dtype=torch.int64, device=self.device)
        if self.duration_penalty:
            return to_device(self._encode_runs([frames.detach()], np.cumsum([0, *lengths])), self.device)
        with self._without_autocast():
            return self._encode(frames.detach().to(self.device, torch.float32), lengths)

    def decode(self, codes: np.ndarray | Tensor) -> np.ndarray:
        """The [T, D] frames that [T, C] codes stand for."""
        codes = as_array(codes)
        has_shape = codes.ndim == 2 and codes.shape[1] == self.num_codebooks and codes.dtype.kind in "iu"
        if not has_shape or ((codes < 0) | (codes >= self.codebook_size)).any():
            raise EspressoError(
                f"these {codes.dtype} codes of shape {codes.shape} are not this quantizer's.",
                f"It takes [T, {self.num_codebooks}] integers from 0 to {self.codebook_size - 1}.",
            )
        return self._decode(codes.astype(np.int64)) if len(codes) else np.empty((0, self.dim), np.float32)

    def centred_codebooks(self) -> Tensor:
        """The [C, K, D] vectors of the codes, with each codebook's mean subtracted."""
        codebooks = torch.tensor(self.arrays["codebooks"])
        return codebooks - codebooks.mean(1, keepdim=True)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load_quantizer`, `Tokenizer.load` and the steps can open.

        It may replace a folder that this method wrote, but nothing else.
        """
        self.check_savable()

        def build(out: Output) -> Result:
            self.write_files(out.work)
            return {"summary": f"{self.kind} {self.num_codebooks}x{self.codebook_size}"}

        Output(Path(folder), "save_quantizer", {}, {"quantizer": digest(self.header().to_dict())}).make(build)

    def check_savable(self) -> None:
        if self.num_streams == 1 and type(self) is not quantizer_class(self.kind):
            raise EspressoError(
                f"this {type(self).__name__} encodes in another tool's way, which our format cannot hold.",
                "Keep the file that it was loaded from: everything that takes our folders takes that file too.",
            )

    def write_files(self, folder: Path) -> None:
        """Write its two files into a step's work folder. This is internal, as `header` is."""
        (folder / ARRAYS_FILE).write_bytes(safetensors.numpy.save(self.arrays))
        self.header(str(digest_files(folder / ARRAYS_FILE))).write(folder)

    def header(self, identity: str | None = None) -> Header:
        """Its description. `identity` names it in its tokens' spec, and is by default a fingerprint of its arrays."""
        if identity is None:
            state = xxhash.xxh3_64()
            for _, array in sorted(self.arrays.items()):
                state.update(array.tobytes())
            identity = state.hexdigest()
        codes = CodeSpec(self.kind, self.num_codebooks, self.codebook_size, identity, self.duration_penalty)
        return Header(replace(self.features, codes=codes), self.stride, self.num_streams, self.beam, self.precision)

    def __repr__(self) -> str:
        sizes = f"num_codebooks={self.num_codebooks}, codebook_size={self.codebook_size}, dim={self.dim}"
        return f"{type(self).__name__}({sizes}, frame_shift={self.frame_shift:g}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        """The kernels' packed weights cannot be pickled, so they are built again from the arrays."""
        state = {name: getattr(self, name) for name in ("features", "precision", "beam", "_duration_penalty")}
        return type(self), (self.arrays, str(self.device)), state

    @abstractmethod
    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        """`encode_packed` for at least one float32 frame on `self.device`. It must leave the frames unchanged.

        A quantizer that treats each frame alone ignores `lengths`.
        """

    def _costs(self, frames: Tensor) -> list[Tensor]:
        """For each codebook, the [T, K] cost of each code for each frame, in the unit of `duration_penalty`."""
        raise NotImplementedError

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        """By default, a frame is the sum of its codes' vectors."""
        first, *rest = zip(self.arrays["codebooks"], codes.T, strict=True)
        return sum((codebook[picks] for codebook, picks in rest), first[0][first[1]])

    def _tensor(self, name: str) -> Tensor:
        """A copy of one of `arrays` on the device."""
        return torch.tensor(self.arrays[name], device=self.device)

    def _encode_window(self, window: Window) -> np.ndarray:
        frames = as_finite(window.values)
        return self.encode_packed(frames, [len(frames)]).cpu().numpy()[window.keep]

    def _encode_runs(self, pieces: Iterable[Tensor], starts: Sequence[int] | np.ndarray) -> np.ndarray:
        """The codes under the duration penalty, for utterances that lie end to end and begin at the frames `starts`.

        The costs are computed on the device. The search goes frame by frame, which suits the processor better.
        """
        library, size = kernels_of(plain_ops(torch.device("cpu"))), self.codebook_size
        searches = [RunSearch(size, self.duration_penalty, library) for _ in range(self.num_codebooks)]
        done, rows = 0, block_rows(self.device, self.num_codebooks * size)
        for block in (block for piece in pieces if len(piece) for block in piece.split(rows)):
            with self._without_autocast():
                costs = self._costs(block.to(self.device, torch.float32))
            is_first = np.isin(np.arange(done, done + len(block)), starts)
            for search, each in zip(searches, costs, strict=True):
                search.add(Download(each).wait(), is_first)
            done += len(block)
        return np.stack([search.codes() for search in searches], 1)

    def _without_autocast(self) -> torch.autocast:
        """A caller's autocast would round the distances, and change the codes."""
        return torch.autocast("cuda" if self.device.type == "cuda" else "cpu", enabled=False)


def quantizer_class(kind: str) -> type[Quantizer]:
    """Import the class of an entry in `KINDS`."""
    return resolve_name(find_kind(kind).class_path)


def as_frames(values: Any, dim: int | None, name: str = "the input") -> np.ndarray:
    """One utterance as a [T, dim] array of numbers. `name` is for the error."""
    frames = as_array(values)
    if frames.ndim != 2 or frames.dtype.kind not in "fiu" or not frames.shape[1] or dim not in (None, frames.shape[1]):
        raise EspressoError(
            f"{name} is {frames.dtype} of shape {frames.shape}.",
            f"Give each utterance as [T, {dim or 'D'}] numbers, with time on the first axis.",
        )
    return frames


def as_finite(frames: np.ndarray, name: str = "the input") -> Tensor:
    """The frames as a float32 tensor, which may share their memory."""
    frames = np.require(frames, np.float32, ["C", "W"])  # torch warns about read-only arrays.
    if not np.isfinite(frames).all():
        raise EspressoError(f"{name} holds NaN or infinity.", "Check its audio and the encoder.")
    return torch.from_numpy(frames)


def as_array(values: Any) -> np.ndarray:
    """A numpy array of nested lists, of an array, or of a tensor on any device, which may need grad."""
    if isinstance(values, Tensor):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        raise EspressoError(
            f"this {type(values).__name__} does not form one array.", "Give each utterance as one [T, D] array."
        ) from None
