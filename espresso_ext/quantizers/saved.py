"""A quantizer on disk, ours or another tool's. Ours is described without loading torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.numpy
import xxhash

from espresso_ext.quantizers import quantizer_class
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.settings import MAX_BEAM
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version, digest_files, read_json, write_json
from espresso_ext.runtime.output import RECORD, finished
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import CodeSpec, FrameSpec

VERSION = 2
"""Version 1 has k-means with one codebook, and no `stride` or `precision`."""


def save_quantizer(quantizer: Quantizer, folder: Path, features: Store) -> None:
    file = folder / "quantizer.safetensors"
    file.write_bytes(safetensors.numpy.save(quantizer.arrays))
    header = _describe(quantizer, features.spec, digest_files(file)) | {"precision": features.source.get("precision")}
    write_json(folder / "quantizer.json", header)


def _describe(quantizer: Quantizer, features: FrameSpec, identity: str) -> dict[str, Any]:
    codes = CodeSpec(quantizer.kind, quantizer.num_codebooks, quantizer.codebook_size, identity)
    return {"version": VERSION, "tokens": replace(features, codes=codes).to_dict(), "stride": quantizer.stride}


@dataclass(frozen=True)
class SavedQuantizer:
    path: Path
    beam: int | None = None
    config: Path | None = None

    @property
    def codes(self) -> CodeSpec:
        return CodeSpec(**self._header["tokens"]["codes"])

    @property
    def features(self) -> FrameSpec:
        """What it was trained on."""
        return FrameSpec.from_dict(self._header["tokens"] | {"codes": None})

    @property
    def precision(self) -> str:
        """That of the features that it was trained on."""
        return self._header.get("precision") or "fp32"

    def tokens_of(self, features: FrameSpec, holder: object) -> FrameSpec:
        """The spec of these features' tokens. Features that it was not trained on are refused."""
        self._check_beam(self.codes.type)
        self.features.check(features, f"{self.path} was trained on", holder)
        known = features if self.features.is_foreign else self.features
        return replace(known, codes=self.codes, frame_shift=known.frame_shift * self._header.get("stride", 1))

    def load(self, device: str) -> Quantizer:
        if self._is_foreign:
            from espresso_ext.quantizers.foreign import load_foreign

            quantizer = load_foreign(self.path, self.config, device)
        else:
            codes, file = self.codes, self.path / "quantizer.safetensors"
            if digest_files(file) != codes.id:
                raise EspressoError(f"{file} is damaged.", "Restore it, or delete its folder and run stage 4 again.")
            quantizer = quantizer_class(codes.type)(safetensors.numpy.load_file(file), device)
        self._check_beam(quantizer.kind)
        quantizer.beam = self.beam or quantizer.beam
        return quantizer

    @property
    def _is_foreign(self) -> bool:
        if self.path.is_file() and (self.path.parent / RECORD).exists() and self.path.stem == "quantizer":
            raise EspressoError(f"{self.path} is a part of a quantizer.", f"Give its folder, {self.path.parent}.")
        return self.path.is_file() or (self.path / "centroids.npy").exists()

    @cached_property
    def _header(self) -> dict[str, Any]:
        if self._is_foreign:
            quantizer, state = self.load("cpu"), xxhash.xxh3_64()
            for _, array in sorted(quantizer.arrays.items()):
                state.update(array.tobytes())
            return _describe(quantizer, FrameSpec.foreign(quantizer.dim), state.hexdigest())
        header = read_json(finished(self.path, "quantizer.json", "the quantizer", 4))
        check_version(self.path / "quantizer.json", header, VERSION)
        return header

    def _check_beam(self, kind: str) -> None:
        if self.beam is not None and kind != "mvq":
            raise EspressoError(f"{self.path} is a {kind} quantizer, which has no beam.", "Give a beam only to mvq.")
        if self.beam is not None and self.beam not in range(1, MAX_BEAM + 1):
            raise EspressoError(f"a beam of {self.beam} is out of range.", f"Give one from 1 to {MAX_BEAM}.")
