"""What `Encoder` and `Tokenizer` have in common: the ways to give them audio."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.encoders.waves import check_rate, mono_wave
from espresso_ext.runtime.errors import EspressoError

if TYPE_CHECKING:
    import torch

    from espresso_ext.encoders.models.base import EncoderModel
    from espresso_ext.encoders.running import FrameQuantizer

PathLike = str | os.PathLike[str]


class AudioPipeline:
    """An encoder, optionally followed by a quantizer. A pickled one loads the encoder's weights on its first use."""

    def __init__(self, source: FeatureSource, quantizer: "FrameQuantizer | None") -> None:
        from espresso_ext.compute.device import choose_device

        self._source, self._quantizer = source, quantizer
        self._is_first_batch = True
        self._loaded: EncoderModel | None = source.load()
        self.device: torch.device = choose_device(source.device)
        """Where the results of `encode_batch` are."""
        self.precision = self._loaded.ops.precision
        """The precision of the encoder's matrix products."""
        self.sample_rate = source.checkpoint.sample_rate
        """The encoder's own rate. Audio at any other rate is resampled."""

    def __call__(self, audio: Any, rate: int | None = None) -> np.ndarray:
        """One utterance's [T, D] features or [T, C] codes.

        `audio` is a file, samples at `rate`, or a pair of samples and their rate. The samples are an array or a tensor
        of floats from -1 to 1, int16 or int32, as [samples] or as [samples, channels], which are mixed.
        """
        from espresso_ext.encoders.running import encode_long

        if isinstance(audio, str | os.PathLike):
            [result] = self.encode_audio([Audio.of_file(Path(audio).stem, Path(audio))])
            return result
        if isinstance(audio, list) and audio and isinstance(audio[0], str | os.PathLike):
            raise EspressoError("the audio is a list of files.", "Make one call for each file.")
        samples, rate = audio if isinstance(audio, tuple) and len(audio) == 2 and rate is None else (audio, rate)
        utterance = "given as samples", [self._mono(samples, rate)]
        results = encode_long(self._model, [utterance], self._source.whole_seconds, self._quantizer)
        return np.concatenate([piece for pieces in results for piece in pieces])

    def encode_batch(
        self, waves: Any, lengths: Any = None, rate: int | None = None
    ) -> "tuple[torch.Tensor, torch.Tensor]":
        """Encode several utterances at `rate`, which must be given. Each gets the result that it would get alone.

        `waves` is a [B, samples] tensor with each utterance's number of samples in `lengths`, or a list of waves.
        Returns [B, T, D] float32 features padded with 0, or [B, T, C] int64 codes padded with -1, and each
        utterance's [B] number of rows. Both are on `self.device`.
        """
        from espresso_ext.encoders.encode_batch import encode_padded, gather_waves

        check_rate(rate)
        is_at_rate = rate == self.sample_rate and not self._source.narrow_rate
        to_mono = partial(self._mono, rate=rate, is_one_utterance=True)
        batch = gather_waves(waves, lengths, is_at_rate, to_mono, self._model.ops.device, self._is_first_batch)
        self._is_first_batch = False
        return encode_padded(self._model, batch, self._source.whole_seconds, self._quantizer, self.device)

    def encode_audio(self, audio: Sequence[Audio]) -> Iterator[np.ndarray]:
        """Each utterance's features or codes, in order. This is internal, as `Audio` is."""
        return (np.concatenate(list(pieces)) for pieces in self._source.features(self._model, audio, self._quantizer))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": None}

    @property
    def _model(self) -> "EncoderModel":
        if self._loaded is None:
            self._loaded = self._source.load(precision=self.precision)
        return self._loaded

    def _mono(self, samples: Any, rate: int | None, is_one_utterance: bool = False) -> np.ndarray:
        through = self._source.narrow_rate or self.sample_rate
        wave = mono_wave(samples, rate, through, is_one_utterance)
        return wave if through == self.sample_rate else soxr.resample(wave, through, self.sample_rate)

    def _repr(self, *own: str) -> str:
        """The encoder, the attributes named in `own`, and those that all pipelines have."""
        layer = {"layer": self._source.layer} if self._source.checkpoint.files else {}
        fields = {"encoder": self._source.checkpoint.name} | layer | {name: getattr(self, name) for name in own}
        fields |= {"precision": self.precision, "device": str(self.device)}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"
