"""Audio to tokens, with no features stored."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path

import numpy as np
import soxr

from espresso_ext.data.audio import Audio, audio_ids, durations
from espresso_ext.data.tables import write_table
from espresso_ext.encoders.checkpoint import FBANK
from espresso_ext.encoders.source import WHOLE_SECONDS, FeatureSource
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.quantizers.tokens import fill_tokens
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.spec import FrameSpec

PathLike = str | os.PathLike[str]
_MAX_CHANNELS, _MIN_RATE = 8, 1000


class Tokenizer:
    """An encoder with the quantizer that was trained on its features. Make one with `load`."""

    def __init__(self, quantizer: SavedQuantizer, source: FeatureSource, spec: FrameSpec) -> None:
        self._source, self._encoder, self._quantizer = source, source.load({}), quantizer.load(source.device)
        self.frame_shift = spec.frame_shift
        """Seconds from one row of codes to the next."""

    @classmethod
    def load(
        cls,
        quantizer: PathLike,
        device: str = "cpu",
        *,
        encoder: PathLike | None = None,
        layer: int | None = None,
        precision: str | None = None,
        beam: int | None = None,
        config: PathLike | None = None,
    ) -> "Tokenizer":
        """The arguments are those of `load_quantizer` and of steps/tokenize_audio.py.

        The encoder, the layer and the precision are those that the quantizer was trained with, unless they are given.
        """
        saved = SavedQuantizer(Path(quantizer), beam, Path(config) if config else None)
        source, spec = source_for(saved, os.fspath(encoder) if encoder else None, layer, precision, device)
        for message in source.checkpoint.warnings:
            warn(message)
        return cls(saved, source, spec)

    def __call__(self, audio: PathLike | np.ndarray | tuple[np.ndarray, int], rate: int | None = None) -> np.ndarray:
        """[T, C] codes of a file, or of samples at `rate`: floats from -1 to 1 or integers, in any few channels."""
        from espresso_ext.encoders.runner import encode_long

        if isinstance(audio, str | os.PathLike):
            return next(self.encode_audio([Audio.of_file(Path(audio).stem, Path(audio))]))
        samples, rate = audio if isinstance(audio, tuple) and len(audio) == 2 and rate is None else (audio, rate)
        target = self._source.checkpoint.sample_rate
        through = self._source.narrow_rate or target
        wave = _mono(np.asarray(samples), rate, through)
        wave = wave if through == target else soxr.resample(wave, through, target)
        return self._codes(next(encode_long(self._encoder, [[wave]], self._source.whole_seconds)))

    def encode_audio(self, audio: list[Audio]) -> Iterator[np.ndarray]:
        return map(self._codes, self._source.features(self._encoder, audio))

    def _codes(self, features: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(self._quantizer.encode_pieces(features)))


def _mono(samples: np.ndarray, rate: int | None, target: int) -> np.ndarray:
    if rate is None or not isinstance(rate, Real) or not rate >= _MIN_RATE:
        raise EspressoError(
            f"the sample rate is {rate!s:.40}.", "Give it in Hz, after the samples, as in tokenizer(samples, 16000)."
        )
    is_audio = samples.ndim == 1 or (samples.ndim == 2 and min(samples.shape) <= _MAX_CHANNELS)
    if not is_audio or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
        raise EspressoError(
            f"the samples are {samples.dtype} of shape {samples.shape}.",
            f"Give floats, int16 or int32, in at most {_MAX_CHANNELS} channels.",
        )
    if not np.isfinite(samples).all():
        raise EspressoError("the samples hold NaN or infinity.", "Check the audio.")
    full_scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    if samples.ndim == 2:
        samples = samples.mean(int(samples.shape[1] <= _MAX_CHANNELS), np.float32)
    wave = np.divide(samples, full_scale, dtype=np.float32)
    return wave if rate == target else soxr.resample(wave, rate, target)


def source_for(
    quantizer: SavedQuantizer,
    encoder: str | None,
    layer: int | None,
    precision: str | None,
    device: str,
    whole_seconds: float = WHOLE_SECONDS,
) -> tuple[FeatureSource, FrameSpec]:
    """Where the quantizer's features come from, and the spec of its tokens."""
    trained = quantizer.features
    if trained.is_foreign and not (encoder == FBANK or (encoder and layer is not None)):
        raise EspressoError(
            f"{quantizer.path} does not say which features it takes.", "Give the encoder and the layer."
        )
    wanted = trained if layer is None else replace(trained, layer=layer)
    source = replace(
        FeatureSource.like(wanted, quantizer.precision, quantizer.path, encoder, device), whole_seconds=whole_seconds
    )
    if precision and precision != "auto":
        source = replace(source, precision=precision)
    return source, quantizer.tokens_of(source.spec, "the encoder given")


def tokenize_audio(
    quantizer: SavedQuantizer,
    source: FeatureSource,
    spec: FrameSpec,
    audio: Mapping[str, Audio],
    out_dir: Path,
    jobs: Jobs,
) -> Result:
    def build(out: Output) -> Result:
        seconds = durations(audio)
        result = fill_tokens(out, spec, seconds, partial(_produce, quantizer, source, spec, audio), jobs)
        write_table(out.work / "utt2source", {key: each.source for key, each in audio.items()})
        result["warnings"] += source.checkpoint.warnings
        return result

    settings = source.settings() | {"beam": quantizer.beam}
    inputs = {"quantizer": quantizer.codes.id, "encoder": spec.weights}
    inputs["audio"], formerly = audio_ids(audio.values())
    return Output(out_dir, "tokenize_audio", settings, inputs, {"audio": formerly}).make(build)


def _produce(
    quantizer: SavedQuantizer, source: FeatureSource, spec: FrameSpec, audio: Mapping[str, Audio], utterances: list[str]
) -> Iterator[np.ndarray]:
    return Tokenizer(quantizer, source, spec).encode_audio([audio[key] for key in utterances])
