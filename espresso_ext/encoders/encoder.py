"""The public `Encoder`: from audio to the features of one layer, or of several side by side."""

import os
from pathlib import Path

from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import BF16_IF_FAST, DEFAULT_LAYER, FeatureSource, warn_of_unused_layer
from espresso_ext.encoders.python_api import AudioPipeline, PathLike
from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.values import Layers, layers_of
from espresso_ext.stores.spec import FrameSpec


class Encoder(AudioPipeline):
    """One layer of a pretrained speech encoder. Make one with `load`."""

    codebook_size = num_codebooks = None
    """Features have no codebooks."""

    def __init__(self, source: FeatureSource) -> None:
        super().__init__(source)
        self.dim = source.checkpoint.dim * len(layers_of(source.layer))
        """The number of values in a frame."""
        self.frame_shift = source.checkpoint.hop / self.sample_rate
        """The seconds from one frame to the next."""

    @classmethod
    def load(
        cls, encoder: PathLike, layer: Layers | None = None, device: str = "cpu", *, precision: str = "fp32"
    ) -> "Encoder":
        """Load a hub name, a folder written by transformers, a fairseq .pt file, or "fbank".

        `layer` is the transformer block, counted from 1, and 9 if it is not given. With "5+9", a frame holds both
        layers side by side. `device` is auto, cpu, cuda or cuda:N. `precision` is fp32, bf16, int8, or auto for bf16
        wherever the device has instructions for it.
        """
        checkpoint = Checkpoint.open(os.fspath(encoder))
        warn_of_unused_layer(checkpoint, layer)
        for message in checkpoint.warnings:
            warn(message)
        precision = BF16_IF_FAST if precision == "auto" else precision
        return cls(FeatureSource(checkpoint, DEFAULT_LAYER if layer is None else layer, precision, str(device)))

    @classmethod
    def like(cls, spec: FrameSpec, precision: str, user: Path, encoder: str | None, device: str) -> "Encoder":
        """The encoder of the features that the model in `user` was trained on. This is internal, as `FrameSpec` is."""
        source = FeatureSource.like(spec, precision, user, encoder, device)
        spec.check(source.spec, f"{user} was trained on", "the encoder given")
        return cls(source)

    def __repr__(self) -> str:
        return self._repr("dim", "frame_shift")
