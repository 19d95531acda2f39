"""From audio to tokens, with no features stored: the public `Tokenizer`."""

import os
from dataclasses import replace
from pathlib import Path

from espresso_ext.encoders.checkpoint import FBANK
from espresso_ext.encoders.pipeline import AudioPipeline, PathLike
from espresso_ext.encoders.source import WHOLE_SECONDS, FeatureSource, warn_of_unused_layer
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.values import Layers
from espresso_ext.stores.spec import FrameSpec


class Tokenizer(AudioPipeline):
    """An encoder with the quantizer that was trained on its features. Make one with `load`."""

    def __init__(self, quantizer: SavedQuantizer, source: FeatureSource, spec: FrameSpec) -> None:
        super().__init__(source, quantizer.load(source.device))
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
        """Load a quantizer, as `load_quantizer` does, with its encoder.

        The encoder, the layer and the precision are those that the quantizer was trained with, unless they are given.
        """
        saved = SavedQuantizer(Path(quantizer), beam, Path(config) if config else None, duration_penalty)
        source, spec = source_for(saved, os.fspath(encoder) if encoder else None, layer, precision, str(device))
        for message in source.checkpoint.warnings:
            warn(message)
        return cls(saved, source, spec)

    def __repr__(self) -> str:
        return self._repr("num_codebooks", "codebook_size", "frame_shift")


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
