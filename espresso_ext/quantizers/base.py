"""What every quantizer does, and how one is stored."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import safetensors.numpy

from espresso_ext.errors import EspressoError
from espresso_ext.files import digest_files, write_json
from espresso_ext.spec import CodeSpec, FrameSpec

VERSION = 1


class Quantizer(ABC):
    kind: ClassVar[str]
    dim: int
    num_codebooks: int
    codebook_size: int

    @abstractmethod
    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        self._arrays = arrays

    @classmethod
    @abstractmethod
    def fit(cls, frames: np.ndarray, num_codebooks: int, codebook_size: int, seed: int, device: str) -> "Quantizer":
        """Train on [N, D] frames in random order, which may be overwritten."""

    def encode(self, frames: np.ndarray) -> np.ndarray:
        """[T, D] frames to [T, C] codes."""
        frames = np.asarray(frames, np.float32)
        if frames.ndim != 2 or frames.shape[1] != self.dim:
            raise EspressoError(f"the frames have shape {frames.shape}.", f"This quantizer takes [T, {self.dim}].")
        if not np.isfinite(frames).all():
            raise EspressoError("the frames hold NaN or infinity.", "Check the features.")
        return self._encode(frames)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """[T, C] codes to [T, D] frames."""
        codes = np.asarray(codes)
        shaped = codes.ndim == 2 and codes.shape[1] == self.num_codebooks and codes.dtype.kind in "iu"
        if not shaped or ((codes < 0) | (codes >= self.codebook_size)).any():
            raise EspressoError(
                f"these {codes.dtype} codes of shape {codes.shape} are not this quantizer's.",
                f"It takes [T, {self.num_codebooks}] integers from 0 to {self.codebook_size - 1}.",
            )
        return self._decode(codes)

    @abstractmethod
    def _encode(self, frames: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _decode(self, codes: np.ndarray) -> np.ndarray: ...

    def save(self, folder: Path, features: FrameSpec) -> None:
        file = folder / "quantizer.safetensors"
        file.write_bytes(safetensors.numpy.save(self._arrays))
        codes = CodeSpec(self.kind, self.num_codebooks, self.codebook_size, digest_files(file))
        write_json(folder / "quantizer.json", {"version": VERSION, "tokens": replace(features, codes=codes).to_dict()})

    @classmethod
    def load(cls, folder: Path, codes: CodeSpec, device: str) -> "Quantizer":
        file = folder / "quantizer.safetensors"
        if digest_files(file) != codes.id:
            raise EspressoError(f"{file} is damaged.", "Restore it, or delete its folder and run stage 4 again.")
        return cls(safetensors.numpy.load_file(file), device)
