"""The description of an encoder that a step needs: its weights, layer and precision, and how long audio is cut.

It is cheap to make and to pickle. Only the jobs load torch and the weights.
"""

from argparse import ArgumentTypeError
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import tee
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr
from filelock import FileLock

from espresso_ext.compute.gpus import usable_gpus
from espresso_ext.data.audio import Audio
from espresso_ext.encoders.checkpoints.checkpoint import MAX_WHOLE_SECONDS, Checkpoint
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import read_json, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import Layers, layers
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from espresso_ext.encoders.models.base import EncoderModel
    from espresso_ext.encoders.running import FrameQuantizer

Read = Callable[[Audio], Iterator[np.ndarray]]
"""From an utterance to the blocks of its samples."""
Utterances = Iterable[tuple[str, Iterable[np.ndarray]]]
"""A stream of each utterance's id with its samples, features or codes, in pieces. They must be read in order."""

PRECISIONS = ("auto", "fp32", "bf16", "int8")
BF16_IF_FAST = "bf16 if fast"
"""The precision that means bf16 where the device has instructions for it, and fp32 elsewhere."""
DEFAULT_LAYER = 9
WHOLE_SECONDS = 100
"""By default, a longer utterance is encoded in overlapping windows."""
_SAMPLE_UTTERANCES, _SAMPLE_SECONDS = 24, 3


@dataclass(frozen=True)
class FeatureSource:
    checkpoint: Checkpoint
    layer: Layers
    precision: str
    device: str
    whole_seconds: float = WHOLE_SECONDS
    narrow_rate: int | None = None
    """If it is set, the audio is first resampled to this rate, to match the bandwidth of the training audio."""

    def __post_init__(self) -> None:
        if not (isinstance(self.layer, Integral) or _names_streams(self.layer)):
            raise EspressoError(
                f"the layer is {self.layer!r}.",
                'Give a whole number, counted from 1, or several in rising order, as in "5+9".',
            )
        self.checkpoint.check_layer(self.layer)
        if self.precision not in (*PRECISIONS, BF16_IF_FAST):
            raise EspressoError(f"{self.precision!r} is not a precision.", f"Give one of {', '.join(PRECISIONS)}.")
        if self.whole_seconds > MAX_WHOLE_SECONDS:
            raise EspressoError(
                f"--whole-up-to {self.whole_seconds:g} is too long.", f"Give at most {MAX_WHOLE_SECONDS} seconds."
            )

    @classmethod
    def like(cls, spec: FrameSpec, precision: str, user: Path, encoder: str | None, device: str) -> "FeatureSource":
        """The source of the features that the model in `user` was trained on. `encoder` is its new place, if any."""
        if not encoder and Path(spec.encoder).is_absolute() and not Path(spec.encoder).exists():
            # A recognizer's quantizer has a copy of the encoder beside it.
            encoder = next(
                (str(each) for each in user.resolve().parent.glob("encoder*") if each.stem == "encoder"), None
            )
            if not encoder:
                raise EspressoError(
                    f"{user} was trained on {spec}, which is no longer there.", "Give the encoder's new place."
                )
        return cls(
            Checkpoint.open(encoder or spec.encoder),
            spec.layer,
            BF16_IF_FAST if precision == "bf16" else precision,
            device,
            narrow_rate=spec.narrow_rate,
        )

    @property
    def spec(self) -> FrameSpec:
        return replace(self.checkpoint.spec(self.layer), narrow_rate=self.narrow_rate)

    def settings(self) -> dict[str, object]:
        """The settings that affect the features."""
        cutting = {"whole_seconds": self.whole_seconds}
        has_weights = bool(self.checkpoint.files)  # fbank has no layers, and only one precision.
        return {**({"layer": self.layer, "precision": self.precision} if has_weights else {}), **cutting}

    def limit_jobs(self, jobs: Jobs) -> Jobs:
        """At most one local job for each GPU, since one process fills a GPU and reads audio on all its cores."""
        gpus = usable_gpus(self.device) if jobs.nj > 1 and jobs.is_local and self.checkpoint.files else 0
        return replace(jobs, nj=min(jobs.nj, gpus)) if gpus else jobs

    def load(self, audio: Iterable[Audio] = (), precision: str | None = None) -> "EncoderModel":
        """Load the model. The precision `auto` is decided by a trial on `audio`."""
        from espresso_ext.compute.backends import has_bf16
        from espresso_ext.compute.device import choose_device
        from espresso_ext.encoders.model_loading import load_encoder, load_fastest

        device, precision = choose_device(self.device), precision or self.precision
        if precision == BF16_IF_FAST:
            precision = "bf16" if has_bf16(device) else "fp32"
        if precision == "auto":
            return load_fastest(self.checkpoint, self.layer, device, self._sample(list(audio)))
        return load_encoder(self.checkpoint, self.layer, precision, device)

    def load_agreed(self, audio: Iterable[Audio], choice: Path) -> "EncoderModel":
        """Like `load`, but the first job writes its precision to the file `choice`, and all later jobs take that."""

        def load(precision: str) -> "EncoderModel":
            model = self.load(audio, precision)
            ops = model.ops
            if is_agreed and ops.precision != precision:
                raise EspressoError(
                    f"this output was begun in {precision}, and {ops.device} would go on in {ops.precision}.",
                    f"Run it on the same kind of device as before, or give --precision {ops.precision}.",
                )
            write_json(choice, {"precision": ops.precision, "back_end": ops.name, "device": str(ops.device)})
            return model

        with FileLock(f"{choice}.lock"):
            is_agreed = choice.exists()
            precision = read_json(choice)["precision"] if is_agreed else self.precision
            if precision == "auto":
                return load(precision)
        return load(precision)

    def features(
        self, model: "EncoderModel", audio: Iterable[Audio], quantizer: "FrameQuantizer | None" = None
    ) -> Iterator[Iterator[np.ndarray]]:
        """Each utterance's features or, with a quantizer, its codes, in pieces. They must be read in order."""
        return (pieces for _, pieces in self.encode(model, read_all(self.read, audio), quantizer=quantizer))

    def read(self, audio: Audio) -> Iterator[np.ndarray]:
        """The blocks of samples that the encoder takes."""
        rate, narrow = self.checkpoint.sample_rate, self.narrow_rate
        return _resampled(audio.blocks(narrow), narrow, rate) if narrow else audio.blocks(rate, keep_int16=True)

    def encode(
        self, model: "EncoderModel", utterances: Utterances, **options: Any
    ) -> Iterator[tuple[str, Iterator[np.ndarray]]]:
        """From a stream of samples to features or codes. The options are those of `encode_long`."""
        from espresso_ext.encoders.running import encode_long

        names = deque[str]()

        def noted() -> Utterances:
            for name, blocks in utterances:
                names.append(name)
                yield name, blocks

        for pieces in encode_long(model, noted(), self.whole_seconds, **options):
            yield names.popleft(), pieces

    def _sample(self, audio: list[Audio]) -> Iterator[np.ndarray]:
        """The beginnings of a few utterances, spread over the whole set."""
        rate = self.checkpoint.sample_rate
        for each in audio[:: max(1, len(audio) // _SAMPLE_UTTERANCES)][:_SAMPLE_UTTERANCES]:
            yield next(each.blocks(rate))[: _SAMPLE_SECONDS * rate]


def read_all(read: Read, audio: Iterable[Audio]) -> Utterances:
    """Each utterance's id and samples, which all the cores read ahead."""
    from espresso_ext.compute.threads import read_ahead

    named, opened = tee(audio)
    return zip((each.utterance for each in named), read_ahead(map(read, opened)), strict=True)


def _names_streams(value: object) -> bool:
    try:
        return isinstance(value, str) and layers(value) == value
    except ArgumentTypeError:
        return False


def _resampled(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(rate, target, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def warn_of_unused_layer(checkpoint: Checkpoint, layer: Layers | None) -> None:
    """`layer` is None if the user gave none. Several layers are refused elsewhere."""
    if isinstance(layer, Integral) and not checkpoint.files:
        warn(f"{checkpoint.name} has no layers, so layer {layer} is ignored.")
