"""A quantizer on disk, in our format or another tool's. One of ours can be described without loading torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy
import xxhash

from espresso_ext.quantizers.kinds import KINDS, MAX_BEAM, check_duration_penalty, check_number, find_kind
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint, check_version, digest, digest_files, read_json, write_json
from espresso_ext.runtime.output import RECORD, Output, Result, finished
from espresso_ext.stores.spec import CodeSpec, FrameSpec

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer

VERSION = 4
"""Version 1 has k-means with one codebook, and no `stride` or `precision`. Version 2 has no duration penalty,
`streams` or `beam`. Version 3 clips no outliers. A quantizer is written in the lowest version from 2 that holds it."""
_UNSTATED_BEAM = 8
"""The beam of a quantizer.json that names none."""


def write_quantizer(quantizer: "Quantizer", folder: Path) -> None:
    """Write the quantizer's two files into a step's work folder."""
    file = folder / "quantizer.safetensors"
    file.write_bytes(safetensors.numpy.save(quantizer.arrays))
    write_json(folder / "quantizer.json", _describe(quantizer, digest_files(file)) | {"precision": quantizer.precision})


def save_quantizer(quantizer: "Quantizer", folder: Path) -> None:
    """Write a finished quantizer folder. It may replace one that this function wrote, but nothing else."""
    if quantizer.num_streams == 1 and type(quantizer) is not find_kind(quantizer.kind).load_class():
        raise EspressoError(
            f"this {type(quantizer).__name__} encodes in another tool's way, which our format cannot hold.",
            "Keep the file that it was loaded from: everything that takes our folders takes that file too.",
        )

    def build(out: Output) -> Result:
        write_quantizer(quantizer, out.work)
        return {"summary": f"{quantizer.kind} {quantizer.num_codebooks}x{quantizer.codebook_size}"}

    identity = digest([_describe(quantizer, _digest_arrays(quantizer)), quantizer.precision])
    Output(folder, "save_quantizer", {}, {"quantizer": identity}).make(build)


def _describe(quantizer: "Quantizer", identity: str) -> dict[str, Any]:
    """The contents of quantizer.json."""
    codes = CodeSpec(quantizer.kind, quantizer.num_codebooks, quantizer.codebook_size, identity)
    tokens = replace(quantizer.features, codes=replace(codes, duration_penalty=quantizer.duration_penalty))
    header = {"version": 2, "tokens": tokens.to_dict(), "stride": quantizer.stride}
    if quantizer.duration_penalty or quantizer.num_streams > 1:
        header |= {"version": 3, "streams": quantizer.num_streams}
    if quantizer.beam != _UNSTATED_BEAM:
        header |= {"version": 3, "beam": quantizer.beam}
    if any(name.endswith("outlier_limit") for name in quantizer.arrays):
        header |= {"version": VERSION}
    return header


def _digest_arrays(quantizer: "Quantizer") -> str:
    state = xxhash.xxh3_64()
    for _, array in sorted(quantizer.arrays.items()):
        state.update(array.tobytes())
    return state.hexdigest()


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
        codes = CodeSpec(**self._header["tokens"]["codes"])
        if self.duration_penalty is None:
            return codes
        penalty = check_duration_penalty(self.duration_penalty, codes.type, codes.num_codebooks // self._num_streams)
        return replace(codes, duration_penalty=penalty)

    @property
    def penalty_setting(self) -> dict[str, float]:
        """The duration penalty as a step records it among its settings."""
        return {"duration_penalty": self.codes.duration_penalty}

    @property
    def features(self) -> FrameSpec:
        """The features that it was trained on."""
        return FrameSpec.from_dict(self._header["tokens"] | {"codes": None})

    @property
    def fingerprint(self) -> str:
        """What a step that reads it records as its input."""
        if self._is_foreign:
            return Fingerprint(self.codes.id, filter(None, [self.path, self.config, *self.path.glob("*.npy")]))
        return digest([self.codes.id, digest_files(self.path / "quantizer.json", self.path / "quantizer.safetensors")])

    @property
    def precision(self) -> str:
        """The precision of the encoder that made its training features."""
        return self._header.get("precision") or "fp32"

    def tokens_of(self, features: FrameSpec, holder: object) -> FrameSpec:
        """The spec of the tokens of `features`, which `holder` holds. Refuses features that it was not trained on."""
        self._check_beam(self.codes.type)
        self.features.check(features, f"{self.path} was trained on", holder)
        known = features if self.features.is_foreign else self.features
        return replace(known, codes=self.codes, frame_shift=known.frame_shift * self._header.get("stride", 1))

    def load(self, device: str) -> "Quantizer":
        if self._is_foreign:
            from espresso_ext.quantizers.foreign import load_foreign

            quantizer = load_foreign(self.path, self.config, device)
            quantizer.duration_penalty = self.duration_penalty or 0
        else:
            from espresso_ext.quantizers.streams import Streams

            codes, file = self.codes, self.path / "quantizer.safetensors"
            if digest_files(file) != codes.id:
                raise EspressoError(f"{file} is damaged.", "Restore it, or delete its folder and run stage 4 again.")
            arrays = safetensors.numpy.load_file(file)
            if self._num_streams > 1:
                quantizer = Streams.of(codes.type, self._num_streams, arrays, device)
            else:
                quantizer = find_kind(codes.type).load_class()(arrays, device)
            quantizer.features, quantizer.precision = self.features, self._header.get("precision")
            quantizer.duration_penalty = codes.duration_penalty
            quantizer.beam = self._header.get("beam", _UNSTATED_BEAM)
        self._check_beam(quantizer.kind)
        quantizer.beam = self.beam or quantizer.beam
        return quantizer

    @property
    def _num_streams(self) -> int:
        return self._header.get("streams", 1)

    @property
    def _is_foreign(self) -> bool:
        if self.path.is_file() and (self.path.parent / RECORD).exists() and self.path.stem == "quantizer":
            raise EspressoError(f"{self.path} is a part of a quantizer.", f"Give its folder, {self.path.parent}.")
        return self.path.is_file() or (self.path / "centroids.npy").exists()

    @cached_property
    def _header(self) -> dict[str, Any]:
        if self._is_foreign:
            quantizer = self.load("cpu")
            return _describe(quantizer, _digest_arrays(quantizer))
        header = read_json(finished(self.path, "quantizer.json", "the quantizer", 4))
        check_version(self.path / "quantizer.json", header, VERSION)
        return header

    def _check_beam(self, kind: str) -> None:
        if self.beam is None:
            return
        if not find_kind(kind).has_beam:
            searching = " or ".join(name for name, entry in KINDS.items() if entry.has_beam)
            raise EspressoError(
                f"{self.path} is a {kind} quantizer, which has no beam.", f"Give a beam only to {searching}."
            )
        check_number("beam", self.beam, 1, MAX_BEAM)
