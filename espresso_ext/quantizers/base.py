"""What every quantizer does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from espresso_ext.compute.windows import Window, cut
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.base import Store

_WINDOW_CODES = 512


class Quantizer(ABC):
    """`arrays` are all that is stored of one. Calls may come from several threads at once."""

    kind: ClassVar[str]
    dim: int
    num_codebooks: int
    codebook_size: int
    stride = 1
    """Frames for each row of codes."""
    context = 0
    """The rows on each side whose frames bear on a row."""
    beam = 8
    """The paths that a search keeps, in a quantizer that searches."""

    @abstractmethod
    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        from espresso_ext.compute.backends import plain_ops
        from espresso_ext.compute.device import choose_device

        self.arrays, self.device = arrays, choose_device(device)
        self._ops = plain_ops(self.device)

    @classmethod
    @abstractmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Quantizer", int]:
        """A quantizer, and the number of frames that it saw. `scratch` outlasts an interrupted run."""

    def encode(self, frames: np.ndarray) -> np.ndarray:
        """[T, D] frames to [T, C] codes."""
        return np.concatenate(list(self.encode_pieces([frames])))

    def encode_pieces(self, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The codes of one utterance whose frames come a piece at a time, in bounded memory."""
        from espresso_ext.compute.threads import parallel_map

        size = _WINDOW_CODES * (64 if self.device.type == "cuda" else 1) + 16 * self.context
        windows = cut(map(self._checked, pieces), self.stride, size, self.context)
        return parallel_map(self._encode_window, windows, self.device)

    def _encode_window(self, window: Window) -> np.ndarray:
        frames = np.require(window.values, np.float32, ["C", "W"])  # torch shares only what it could write to.
        if not np.isfinite(frames).all():
            raise EspressoError("the frames hold NaN or infinity.", "Check the features.")
        return self._encode(frames)[window.keep] if len(frames) else np.empty((0, self.num_codebooks), np.int64)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """[T, C] codes to [T, D] frames."""
        codes = np.asarray(codes)
        shaped = codes.ndim == 2 and codes.shape[1] == self.num_codebooks and codes.dtype.kind in "iu"
        if not shaped or ((codes < 0) | (codes >= self.codebook_size)).any():
            raise EspressoError(
                f"these {codes.dtype} codes of shape {codes.shape} are not this quantizer's.",
                f"It takes [T, {self.num_codebooks}] integers from 0 to {self.codebook_size - 1}.",
            )
        return self._decode(codes.astype(np.int64)) if len(codes) else np.empty((0, self.dim), np.float32)

    @abstractmethod
    def _encode(self, frames: np.ndarray) -> np.ndarray: ...

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        """The sum of the codes' vectors."""
        first, *rest = zip(self.arrays["codebooks"], codes.T, strict=True)
        return sum((codebook[picks] for codebook, picks in rest), first[0][first[1]])

    def _checked(self, frames: np.ndarray) -> np.ndarray:
        frames = np.asarray(frames)
        if frames.ndim != 2 or frames.shape[1] != self.dim or frames.dtype.kind not in "fiu":
            raise EspressoError(
                f"the frames are {frames.dtype} of shape {frames.shape}.",
                f"This quantizer takes [T, {self.dim}] numbers.",
            )
        return frames
