"""What `Encoder` and `Tokenizer` have in common: the ways to give them audio."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import soxr

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.encoders.given_audio import as_audio
from espresso_ext.runtime.errors import EspressoError

if TYPE_CHECKING:
    import torch

    from espresso_ext.encoders.models.base import EncoderModel
    from espresso_ext.encoders.running import FrameQuantizer

PathLike = str | os.PathLike[str]
Pipeline = TypeVar("Pipeline", bound="AudioPipeline")


class AudioPipeline:
    """An encoder, optionally followed by a quantizer. A pickled one loads the encoder's weights on its first use."""

    def __init__(self, source: FeatureSource) -> None:
        from espresso_ext.compute.device import choose_device

        model, quantizer = source.load(), self._load_quantizer(source.device)
        self._source, self._quantizer = source, quantizer
        self._is_first_batch = True
        self._loaded: EncoderModel | None = model
        self.device: torch.device = choose_device(source.device)
        """Where the results of `encode_batch` are."""
        self.precision = self._loaded.ops.precision
        """The precision of the encoder's matrix products."""
        self.sample_rate = source.checkpoint.sample_rate
        """The encoder's own rate. Audio at any other rate is resampled."""

    def to(self: Pipeline, device: "str | torch.device") -> Pipeline:
        """Move to a device, in place, and return self. The weights are read again, as `load` would read them there."""
        from espresso_ext.compute.device import choose_device

        if choose_device(str(device)) != self.device:
            AudioPipeline.__init__(self, replace(self._source, device=str(device)))
        return self

    def __call__(self, audio: Any, rate: int | None = None) -> np.ndarray:
        """One utterance's [T, D] features or [T, C] codes. `audio` is one of these:

        - an audio file's path or bytes, or a binary file object;
        - a cell of a Hugging Face audio column: a dict with `array` and `sampling_rate`, a dict with `bytes` or
          `path`, or an `AudioDecoder`;
        - samples at `rate`, or a pair of samples and their rate. They are an array or a tensor of floats from -1 to 1,
          int16 or int32, as [samples] or as [samples, channels], which are mixed.
        """
        [result] = self.encode_audio([as_audio(audio, rate)])
        return result

    def encode_batch(self, waves: Any, lengths: Any = None, rate: Any = None) -> "tuple[torch.Tensor, torch.Tensor]":
        """Encode several utterances. Each gets the result that it would get alone.

        `waves` is a [B, samples] tensor with each utterance's number of samples in `lengths`, or a list of anything
        that a call takes. `rate` is for samples that state none: one for all, or a list with one for each.
        Returns [B, T, D] float32 features padded with 0, or [B, T, C] int64 codes padded with -1, and each
        utterance's [B] number of rows. Both are on `self.device`.
        """
        from espresso_ext.encoders.encode_batch import encode_padded, gather_waves

        is_at_rate = isinstance(rate, Real) and rate == self.sample_rate and not self._source.narrow_rate
        to_mono = partial(self._to_mono, rate=rate)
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

    def _load_quantizer(self, device: str) -> "FrameQuantizer | None":
        return None

    def _to_mono(self, waves: Sequence[Any], rate: Any) -> list[np.ndarray]:
        """Each utterance of a batch as mono samples at the encoder's rate."""
        rate = rate.tolist() if hasattr(rate, "tolist") else rate
        rates = rate if isinstance(rate, list | tuple) else [rate] * len(waves)
        if len(rates) != len(waves):
            raise EspressoError(f"there are {len(waves)} waves and {len(rates)} rates.", "Give one rate, or one each.")
        through = self._source.narrow_rate or self.sample_rate
        audio = (as_audio(wave, rates[n], f"number {n}", rows_are_channels=True) for n, wave in enumerate(waves))
        mono = [each.read(through) for each in audio]
        return mono if through == self.sample_rate else [soxr.resample(x, through, self.sample_rate) for x in mono]

    def _repr(self, *own: str) -> str:
        """The encoder, the attributes named in `own`, and those that all pipelines have."""
        layer = {"layer": self._source.layer} if self._source.checkpoint.files else {}
        fields = {"encoder": self._source.checkpoint.name} | layer | {name: getattr(self, name) for name in own}
        fields |= {"precision": self.precision, "device": str(self.device)}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"
