"""From audio to tokens, with no features stored: the public `Tokenizer`."""

import copy
import os
import re
from dataclasses import replace
from pathlib import Path

from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.checkpoints.hub import fetch_files
from espresso_ext.encoders.checkpoints.kinds import FBANK
from espresso_ext.encoders.feature_source import WHOLE_SECONDS, FeatureSource, warn_of_unused_layer
from espresso_ext.encoders.python_api import AudioPipeline, PathLike
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.records import RECORD
from espresso_ext.runtime.values import Layers
from espresso_ext.stores.spec import FrameSpec


class Tokenizer(AudioPipeline):
    """An encoder with the quantizer that was trained on its features. Make one with `load`."""

    def __init__(self, quantizer: SavedQuantizer, source: FeatureSource, spec: FrameSpec) -> None:
        self._loaded_quantizer = quantizer.load(source.device)
        super().__init__(source, self._loaded_quantizer)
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
    ) -> "Tokenizer":
        """Load a quantizer, as `load_quantizer` does, with its encoder. A saved tokenizer may be a hub name.

        The encoder, the layer and the precision are those that the quantizer was trained with, unless they are given.
        """
        saved = SavedQuantizer(find_quantizer(quantizer), beam, Path(config) if config else None, duration_penalty)
        source, spec = source_for(saved, os.fspath(encoder) if encoder else None, layer, precision, str(device))
        for message in source.checkpoint.warnings:
            warn(message)
        return cls(saved, source, spec)

    def save(self, folder: PathLike, *, encoder: str | None = None) -> None:
        """Write a small folder from which `load` and the steps make the same tokens, with no further options.

        The folder names the encoder, and does not hold its weights. If they were loaded from a path, give their hub
        name as `encoder`, so that other machines can find them.
        """
        quantizer, features = copy.copy(self._loaded_quantizer), self._source.spec
        if encoder:
            named = replace(self._source, checkpoint=Checkpoint.open(encoder)).spec
            if named != features:
                raise EspressoError(f"the tokenizer takes {features}, not {named}.", "Name a copy of its own encoder.")
            features = named
        quantizer.features, quantizer.precision = features, self.precision
        quantizer.save(folder)
        if Path(features.encoder).is_absolute():
            warn(
                f"{folder} names its encoder by the path {features.encoder}. For another machine, give `save` the "
                "encoder's hub name, or give `load` its new place."
            )

    def __repr__(self) -> str:
        return self._repr("num_codebooks", "codebook_size", "frame_shift")


def find_quantizer(name: PathLike) -> Path:
    """The path, or the downloaded folder of a hub name. That is `owner/name`, where there is no folder `owner`."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", os.fspath(name)) or Path(name).parent.exists():
        return Path(name)
    files = ("quantizer.json", "quantizer.safetensors", RECORD)
    return fetch_files(os.fspath(name), files, "Give a repository with the files that Tokenizer.save wrote.")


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
