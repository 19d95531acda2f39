"""An encoder as a step names it: which weights, layer and precision, and how long audio is cut. Only jobs load it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from espresso_ext.data.audio import Audio, resampled
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_json, write_json
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from espresso_ext.encoders.base import EncoderModel

PRECISIONS = ("auto", "fp32", "bf16", "int8")
_FAST_BF16 = "bf16 if fast"
"""bf16 where there are instructions for it, and fp32 elsewhere."""
WHOLE_SECONDS, MAX_WHOLE_SECONDS = 100, 600
"""An utterance up to this long is encoded whole. Attention is quadratic in its length."""
_SAMPLE_UTTERANCES, _SAMPLE_SECONDS = 24, 3


@dataclass(frozen=True)
class FeatureSource:
    checkpoint: Checkpoint
    layer: int
    precision: str
    device: str
    whole_seconds: float = WHOLE_SECONDS
    narrow_rate: int | None = None
    """The audio goes through this rate first."""

    def __post_init__(self) -> None:
        self.checkpoint.check_layer(self.layer)
        if self.precision not in (*PRECISIONS, _FAST_BF16):
            raise EspressoError(f"{self.precision!r} is no precision.", f"Give one of {', '.join(PRECISIONS)}.")
        if self.whole_seconds > MAX_WHOLE_SECONDS:
            raise EspressoError(
                f"--whole-up-to {self.whole_seconds:g} is past the limit.", f"Give at most {MAX_WHOLE_SECONDS}."
            )

    @classmethod
    def like(cls, spec: FrameSpec, precision: str, user: Path, encoder: str | None, device: str) -> "FeatureSource":
        """The source of features that `user` was trained on. `encoder` is for one that has moved."""
        if not encoder and Path(spec.encoder).is_absolute() and not Path(spec.encoder).exists():
            raise EspressoError(
                f"{user} was trained on {spec}, which is no longer there.", "Give the encoder's new place."
            )
        return cls(
            Checkpoint.open(encoder or spec.encoder),
            spec.layer,
            _FAST_BF16 if precision == "bf16" else precision,
            device,
            narrow_rate=spec.narrow_rate,
        )

    @property
    def spec(self) -> FrameSpec:
        return replace(self.checkpoint.spec(self.layer), narrow_rate=self.narrow_rate)

    def settings(self) -> dict[str, object]:
        """What shapes the features, beside the weights."""
        cutting = {"whole_seconds": self.whole_seconds} if self.whole_seconds != WHOLE_SECONDS else {}
        is_learnt = bool(self.checkpoint.files)  # fbank has no layers, and one precision.
        return ({"layer": self.layer, "precision": self.precision} if is_learnt else {}) | cutting

    def load(self, audio: Mapping[str, Audio], precision: str | None = None) -> "EncoderModel":
        """`audio` is what `auto` is tried on."""
        from espresso_ext.compute.backends import has_bf16
        from espresso_ext.compute.device import choose_device
        from espresso_ext.encoders.loading import load_encoder, load_fastest

        device, precision = choose_device(self.device), precision or self.precision
        if precision == _FAST_BF16:
            precision = "bf16" if has_bf16(device) else "fp32"
        if precision == "auto":
            return load_fastest(self.checkpoint, self.layer, device, self._sample(list(audio.values())))
        return load_encoder(self.checkpoint, self.layer, precision, device)

    def load_agreed(self, audio: Mapping[str, Audio], choice: Path) -> "EncoderModel":
        """The first job settles what `auto` means, in `choice`, for the others and for a resumed run."""

        def load(precision: str) -> "EncoderModel":
            encoder = self.load(audio, precision)
            ops = encoder.ops
            write_json(choice, {"precision": ops.precision, "back_end": ops.name, "device": str(ops.device)})
            return encoder

        with FileLock(f"{choice}.lock"):
            precision = read_json(choice)["precision"] if choice.exists() else self.precision
            if precision == "auto":
                return load(precision)
        return load(precision)

    def features(self, encoder: "EncoderModel", audio: list[Audio]) -> Iterator[Iterator[np.ndarray]]:
        """Each utterance's features, in pieces. They must be read in order."""
        from espresso_ext.encoders.runner import encode_long

        rate, narrow = self.checkpoint.sample_rate, self.narrow_rate
        waves = (resampled(each.blocks(narrow), narrow, rate) if narrow else each.blocks(rate) for each in audio)
        for each, pieces in zip(audio, encode_long(encoder, waves, self.whole_seconds), strict=True):
            yield map(partial(_finite, utterance=each.utterance), pieces)

    def _sample(self, audio: list[Audio]) -> Iterator[np.ndarray]:
        """The beginnings of a few utterances, spread over the whole set."""
        rate = self.checkpoint.sample_rate
        for each in audio[:: max(1, len(audio) // _SAMPLE_UTTERANCES)][:_SAMPLE_UTTERANCES]:
            yield next(each.blocks(rate))[: _SAMPLE_SECONDS * rate]


def _finite(features: np.ndarray, utterance: str) -> np.ndarray:
    if not np.isfinite(features).all():
        raise EspressoError(
            f"utterance {utterance}: its features are NaN or infinite.", "Check its audio and the encoder's weights."
        )
    return features
