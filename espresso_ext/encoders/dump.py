"""Stage 3: a data dir's audio to a feature store."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.errors import EspressoError, some
from espresso_ext.files import read_json, write_json
from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result
from espresso_ext.sharding import describe, fill_shards, plan_shards
from espresso_ext.store import StoreWriter

if TYPE_CHECKING:
    from espresso_ext.encoders.wav2vec2 import Wav2Vec2

PRECISIONS = ("auto", "fp32", "bf16", "int8")
MAX_SECONDS = 600
"""Attention is quadratic in an utterance's length."""
_SAMPLE_UTTERANCES, _SAMPLE_SECONDS = 24, 3


def dump_features(
    data: DataDir, encoder: str, layer: int, precision: str, device: str, out_dir: Path, jobs: Jobs
) -> Result:
    checkpoint = Checkpoint.open(encoder)
    spec = checkpoint.spec(layer)

    def build(out: Output) -> Result:
        seconds = data.durations()
        if long := [f"{key} ({value:.0f} s)" for key, value in seconds.items() if value > MAX_SECONDS]:
            raise EspressoError(
                f"{data.path} has utterances longer than {MAX_SECONDS} s: {some(long)}.",
                "Cut them into shorter ones with a segments file.",
            )
        shards, writer = plan_shards(seconds), StoreWriter(out.work, "float32", spec.dim)
        producer = _Producer(checkpoint, layer, precision, device, data.audio, out.work / ".choice.json")
        fill_shards(out, writer, shards, producer, jobs)
        choice = read_json(producer.choice)
        lengths = writer.finish(len(shards), {"spec": spec.to_dict(), "precision": choice["precision"]})
        result = describe(lengths, "layer {} in {precision} ({back_end}, {device})".format(layer, **choice))
        result["warnings"] += checkpoint.warnings
        return result | choice

    inputs = {"audio": data.audio_id(), "encoder": spec.weights}
    return Output(out_dir, "dump_features", {"layer": layer, "precision": precision}, inputs).make(build)


@dataclass(frozen=True)
class _Producer:
    """A job's work. Only jobs load torch."""

    checkpoint: Checkpoint
    layer: int
    precision: str
    device: str
    audio: dict[str, Audio]
    choice: Path

    def __call__(self, utterances: list[str]) -> Iterator[np.ndarray]:
        from espresso_ext.encoders.runner import encode_all

        waves = (self.audio[key].read(self.checkpoint.sample_rate) for key in utterances)
        for key, features in zip(utterances, encode_all(self._load(), waves), strict=True):
            if not np.isfinite(features).all():
                raise EspressoError(
                    f"utterance {key}: its features are NaN or infinite.", "Check its audio and the encoder's weights."
                )
            yield features

    def _load(self) -> "Wav2Vec2":
        """The first job settles what `auto` means, for the others and for a resumed run."""
        from espresso_ext.device import choose_device
        from espresso_ext.encoders.choice import load_encoder, load_fastest

        device, encoder = choose_device(self.device), None
        with FileLock(f"{self.choice}.lock"):
            precision = read_json(self.choice)["precision"] if self.choice.exists() else self.precision
            if precision == "auto":
                encoder = load_fastest(self.checkpoint, self.layer, device, self._sample())
                self._record(encoder)
        if encoder is None:
            encoder = load_encoder(self.checkpoint, self.layer, precision, device)
            self._record(encoder)
        return encoder

    def _record(self, encoder: "Wav2Vec2") -> None:
        ops = encoder.ops
        write_json(self.choice, {"precision": ops.precision, "back_end": ops.name, "device": str(ops.device)})

    def _sample(self) -> Iterator[np.ndarray]:
        """The beginnings of a few utterances, spread over the whole set."""
        everything, rate = list(self.audio.values()), self.checkpoint.sample_rate
        spread = everything[:: max(1, len(everything) // _SAMPLE_UTTERANCES)][:_SAMPLE_UTTERANCES]
        return (audio.read(rate)[: _SAMPLE_SECONDS * rate] for audio in spread)
