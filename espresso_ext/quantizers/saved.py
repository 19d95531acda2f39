"""A quantizer on disk, in our format or another tool's. One of ours can be described without loading torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from espresso_ext.quantizers.header import ARRAYS_FILE, HEADER_FILE, Header
from espresso_ext.quantizers.kinds import KINDS, MAX_BEAM, check_duration_penalty, check_number, find_kind
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint, digest, digest_files
from espresso_ext.runtime.records import RECORD
from espresso_ext.stores.spec import CodeSpec, FrameSpec

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer


@dataclass(frozen=True)
class SavedQuantizer:
    """The path of a quantizer, and the options with which to load it. Steps send this to their jobs."""

    path: Path
    beam: int | None = None
    config: Path | None = None
    duration_penalty: float | None = None
    """None stands for the penalty that it was saved with, which is usually 0."""

    @property
    def codes(self) -> CodeSpec:
        codes = self._header.tokens.codes
        assert codes
        if self.duration_penalty is None:
            return codes
        penalty = check_duration_penalty(self.duration_penalty, codes.type, codes.num_codebooks // self._header.streams)
        return replace(codes, duration_penalty=penalty)

    @property
    def penalty_setting(self) -> dict[str, float]:
        """The duration penalty as a step records it among its settings."""
        return {"duration_penalty": self.codes.duration_penalty}

    @property
    def features(self) -> FrameSpec:
        """The features that it was trained on."""
        return replace(self._header.tokens, codes=None)

    @property
    def fingerprint(self) -> str:
        """What a step that reads it records as its input."""
        if self._is_foreign:
            return Fingerprint(self.codes.id, filter(None, [self.path, self.config, *self.path.glob("*.npy")]))
        return digest([self.codes.id, digest_files(self.path / HEADER_FILE, self.path / ARRAYS_FILE)])

    @property
    def precision(self) -> str:
        """The precision of the encoder that made its training features."""
        return self._header.precision or "fp32"

    def tokens_of(self, features: FrameSpec, holder: object) -> FrameSpec:
        """The spec of the tokens of `features`, which `holder` holds. Refuses features that it was not trained on."""
        self._check_beam(self.codes.type)
        self.features.check(features, f"{self.path} was trained on", holder)
        known = features if self.features.is_foreign else self.features
        return replace(known, codes=self.codes, frame_shift=known.frame_shift * self._header.stride)

    def load(self, device: str) -> "Quantizer":
        if self._is_foreign:
            from espresso_ext.quantizers.foreign import load_foreign

            quantizer = load_foreign(self.path, self.config, device)
            quantizer.duration_penalty = self.duration_penalty or 0
        else:
            from espresso_ext.quantizers.base import quantizer_class
            from espresso_ext.quantizers.streams import Streams

            codes, file = self.codes, self.path / ARRAYS_FILE
            if digest_files(file) != codes.id:
                raise EspressoError(f"{file} is damaged.", "Restore it, or delete its folder and run stage 4 again.")
            arrays = safetensors.numpy.load_file(file)
            if self._header.streams > 1:
                quantizer = Streams.of(codes.type, self._header.streams, arrays, device)
            else:
                quantizer = quantizer_class(codes.type)(arrays, device)
            quantizer.features, quantizer.precision = self.features, self._header.precision
            quantizer.duration_penalty = codes.duration_penalty
            quantizer.beam = self._header.beam
        self._check_beam(quantizer.kind)
        quantizer.beam = self.beam or quantizer.beam
        return quantizer

    @property
    def _is_foreign(self) -> bool:
        if self.path.is_file() and (self.path.parent / RECORD).exists() and self.path.stem == "quantizer":
            raise EspressoError(f"{self.path} is a part of a quantizer.", f"Give its folder, {self.path.parent}.")
        return self.path.is_file() or (self.path / "centroids.npy").exists()

    @cached_property
    def _header(self) -> Header:
        return self.load("cpu").header() if self._is_foreign else Header.read(self.path)

    def _check_beam(self, kind: str) -> None:
        if self.beam is None:
            return
        if not find_kind(kind).has_beam:
            searching = " or ".join(name for name, entry in KINDS.items() if entry.has_beam)
            raise EspressoError(
                f"{self.path} is a {kind} quantizer, which has no beam.", f"Give a beam only to {searching}."
            )
        check_number("beam", self.beam, 1, MAX_BEAM)
