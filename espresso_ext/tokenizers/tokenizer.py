"""From audio to tokens, with no features stored: the public `Tokenizer`."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.checkpoints.hub import fetch_files
from espresso_ext.encoders.checkpoints.kinds import FBANK
from espresso_ext.encoders.feature_source import WHOLE_SECONDS, FeatureSource, warn_of_unused_layer
from espresso_ext.encoders.python_api import AudioPipeline, PathLike
from espresso_ext.quantizers.header import ARRAYS_FILE, HEADER_FILE
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.output import Output, Result, files_of_step
from espresso_ext.runtime.records import RECORD
from espresso_ext.runtime.values import Layers, is_hub_name
from espresso_ext.stores.shorten import Shortener, read_note
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer

_NOTE, _BPE = "ids.json", "ids.model"
"""The files of a saved tokenizer that say how codes become ids."""


class Tokenizer(AudioPipeline):
    """An encoder with the quantizer that was trained on its features. Make one with `load`."""

    _quantizer: "Quantizer"

    def __init__(self, quantizer: SavedQuantizer, source: FeatureSource, spec: FrameSpec, shortener: Shortener) -> None:
        self._saved, self._shortener = replace(quantizer, path=quantizer.path.absolute()), shortener
        super().__init__(source)
        self.vocab_size = shortener.size
        """The number of values that an id can take."""
        self.num_codebooks = quantizer.codes.num_codebooks
        """The number of codes in a row."""
        self.codebook_size = quantizer.codes.codebook_size
        """The number of values that a code can take."""
        self.frame_shift = spec.frame_shift
        """The seconds from one row of codes to the next."""

    @classmethod
    def load(
        cls,
        quantizer: PathLike,
        device: str = "cpu",
        *,
        encoder: PathLike | None = None,
        layer: Layers | None = None,
        precision: str | None = None,
        beam: int | None = None,
        config: PathLike | None = None,
        duration_penalty: float | None = None,
        dedup: bool | None = None,
        bpe: PathLike | None = None,
    ) -> "Tokenizer":
        """Load a quantizer, as `load_quantizer` does, with its encoder. A saved tokenizer may be a hub name.

        The encoder, the layer and the precision are those that the quantizer was trained with, unless they are given.
        `dedup` and `bpe` are convert_store.py's --dedup and --bpe-model, and by default those that it was saved with.
        """
        saved = SavedQuantizer(find_quantizer(quantizer), beam, Path(config) if config else None, duration_penalty)
        source, spec = source_for(saved, os.fspath(encoder) if encoder else None, layer, precision, str(device))
        for message in source.checkpoint.warnings:
            warn(message)
        return cls(saved, source, spec, shortener_for(saved, dedup, Path(bpe) if bpe else None))

    def ids(self, audio: Any, rate: int | None = None) -> np.ndarray:
        """One utterance's int64 ids, as convert_store.py writes them: [N], or [N, C] with several codebooks."""
        return self.codes_to_ids(self(audio, rate))

    def codes_to_ids(self, codes: Any) -> np.ndarray:
        """The ids of one utterance's [T, C] codes."""
        ids = self._shortener.shorten(self._rows(codes, "codes", self.codebook_size))[0].astype(np.int64)
        return ids[:, 0] if self.num_codebooks == 1 else ids

    def ids_to_codes(self, ids: Any) -> np.ndarray:
        """The [T, C] codes of one utterance's ids. Repeats that `dedup` removed do not come back."""
        return self._shortener.expand(self._rows(ids, "ids", self.vocab_size))

    def save(self, folder: PathLike, *, encoder: str | None = None) -> None:
        """Write a small folder from which `load` and the steps make the same tokens, with no further options.

        The folder names the encoder, and does not hold its weights. If they were loaded from a path, give their hub
        name as `encoder`, so that other machines can find them.
        """
        quantizer, features = copy.copy(self._quantizer), self._source.spec
        if encoder:
            named = replace(self._source, checkpoint=Checkpoint.open(encoder)).spec
            if named != features:
                raise EspressoError(f"the tokenizer takes {features}, not {named}.", "Name a copy of its own encoder.")
            features = named
        quantizer.features, quantizer.precision = features, self.precision
        quantizer.check_savable()

        def build(out: Output) -> Result:
            quantizer.write_files(out.work)
            if self._shortener.shortens:
                self._shortener.write(out.work / _BPE, str(digest_files(out.work / ARRAYS_FILE)))
            return {"summary": f"{quantizer.kind} {self.num_codebooks}x{self.codebook_size}"}

        inputs = {"quantizer": digest(quantizer.header().to_dict()), "ids": str(self._shortener.id)}
        Output(Path(folder), "save_quantizer", {}, inputs).make(build)
        if Path(features.encoder).is_absolute():
            warn(
                f"{folder} names its encoder by the path {features.encoder}. For another machine, give `save` the "
                "encoder's hub name, or give `load` its new place."
            )

    def __repr__(self) -> str:
        return self._repr("num_codebooks", "codebook_size", "frame_shift")

    def _load_quantizer(self, device: str) -> "Quantizer":
        return self._saved.load(device)

    def _rows(self, values: Any, name: str, size: int) -> np.ndarray:
        """One utterance's codes or ids, checked, as int64 [N, C]."""
        from espresso_ext.quantizers.base import as_array

        rows, width = as_array(values), self.num_codebooks
        if rows.ndim == 1 and (width == 1 or not rows.size):
            rows = rows.reshape(-1, width)
        if rows.shape[1:] != (width,) or (rows.size and rows.dtype.kind not in "iu"):
            raise EspressoError(
                f"the {name} are {rows.dtype} of shape {rows.shape}.", f"Give one utterance's [N, {width}] integers."
            )
        if len(wrong := rows[(rows < 0) | (rows >= size)]):
            raise EspressoError(
                f"the {name} hold {wrong[0]}, and this tokenizer's are from 0 to {size - 1}.",
                "Cut off any padding, and any tokens of your own.",
            )
        return rows.astype(np.int64)


def find_quantizer(name: PathLike) -> Path:
    """The path, or the downloaded folder of a hub name. That is `owner/name`, where there is no folder `owner`."""
    if not is_hub_name(name):
        return Path(name)
    files, remedy = [HEADER_FILE, ARRAYS_FILE, RECORD], "Give a repository with the files that Tokenizer.save wrote."
    folder = fetch_files(os.fspath(name), files, remedy)
    return fetch_files(os.fspath(name), [*files, *_id_files(folder)], remedy)


def shortener_for(quantizer: SavedQuantizer, dedup: bool | None = None, bpe: Path | None = None) -> Shortener:
    """How the quantizer's codes become ids. A setting that is not given is the one that it was saved with."""
    saved = _id_files(quantizer.path)
    if missing := [file for file in saved.values() if not file.exists()]:
        raise EspressoError(f"{missing[0]} is missing.", "Copy all the files that Tokenizer.save wrote.")
    if dedup is None:
        dedup = _NOTE in saved and read_note(saved[_NOTE])["dedup"]
    return Shortener(quantizer.path, quantizer.codes, bool(dedup), bpe or saved.get(_BPE))


def _id_files(folder: Path) -> dict[str, Path]:
    """The folder's record counts too, so that a copy that lacks one is not taken for a plain quantizer."""
    files = {name: folder / name for name in (_NOTE, _BPE)}
    return {name: file for name, file in files.items() if file.exists() or file in files_of_step(folder)}


def source_for(
    quantizer: SavedQuantizer,
    encoder: str | None,
    layer: Layers | None,
    precision: str | None,
    device: str,
    whole_seconds: float = WHOLE_SECONDS,
) -> tuple[FeatureSource, FrameSpec]:
    """The encoder that makes the quantizer's features, and the spec of the resulting tokens."""
    trained = quantizer.features
    if trained.is_foreign and not (encoder == FBANK or (encoder and layer is not None)):
        raise EspressoError(
            f"{quantizer.path} does not say which features it takes.", "Give the encoder and the layer."
        )
    wanted = trained if layer is None else replace(trained, layer=layer)
    source = replace(
        FeatureSource.like(wanted, quantizer.precision, quantizer.path, encoder, device), whole_seconds=whole_seconds
    )
    warn_of_unused_layer(source.checkpoint, layer)
    if precision and precision != "auto":
        source = replace(source, precision=precision)
    return source, quantizer.tokens_of(source.spec, "the encoder given")
