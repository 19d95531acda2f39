"""The public `Encoder`: audio to the frames of one layer."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.source import FeatureSource
from espresso_ext.stores.spec import FrameSpec


class Encoder:
    """One layer of a pretrained encoder."""

    def __init__(self, source: FeatureSource) -> None:
        self._source, self._model = source, source.load({})

    @classmethod
    def like(cls, spec: FrameSpec, precision: str, user: Path, encoder: str | None, device: str) -> "Encoder":
        """The encoder of the features that the model in `user` was trained on."""
        source = FeatureSource.like(spec, precision, user, encoder, device)
        spec.check(source.spec, f"{user} was trained on", "the encoder given")
        return cls(source)

    def encode_audio(self, audio: Sequence[Audio]) -> Iterator[np.ndarray]:
        """The [T, D] frames of each utterance, in order."""
        return (np.concatenate(list(pieces)) for pieces in self._source.features(self._model, list(audio)))
