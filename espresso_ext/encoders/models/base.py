"""The base class of the encoder models, and the batch of audio that they take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import TorchOps, UtteranceLayer
from espresso_ext.compute.transfers import Download, upload
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.transformer import Block, Weights

_INT16_STEP = 2**-15


@dataclass(frozen=True)
class Waves:
    """A batch of mono audio in one tensor. Samples outside the spans are never read, and spans may overlap."""

    samples: Tensor
    """One axis of float32 or int16."""
    spans: list[range]
    """Each utterance's place in `samples`."""

    @classmethod
    def join(cls, waves: Sequence[np.ndarray], device: torch.device) -> "Waves":
        """Copy arrays to the device end to end. If all of them are int16, they travel as int16."""
        is_int16 = all(wave.dtype == np.int16 for wave in waves)
        if not is_int16:
            waves = [wave * np.float32(_INT16_STEP) if wave.dtype == np.int16 else wave for wave in waves]
        spans = consecutive([len(wave) for wave in waves])
        dtype = torch.int16 if is_int16 else torch.float32
        joined = torch.empty(sum(map(len, spans)), dtype=dtype, pin_memory=device.type == "cuda")
        if waves:
            np.concatenate(waves, out=joined.numpy())
        return cls(upload(joined, device), spans)

    @property
    def starts(self) -> np.ndarray:
        return np.array([span.start for span in self.spans])

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(span) for span in self.spans])

    def take(self, index: Tensor | slice) -> Tensor:
        """These samples, as floats from -1 to 1."""
        samples = self.samples[index]
        return samples.float() * _INT16_STEP if samples.dtype == torch.int16 else samples

    def arrays(self) -> Iterator[np.ndarray]:
        """Each utterance as floats. The batch must be on the processor."""
        return (self.take(slice(span.start, span.stop)).numpy() for span in self.spans)


def consecutive(lengths: Sequence[int]) -> list[range]:
    """The spans of utterances that lie end to end."""
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


class EncoderModel(ABC):
    """An encoder's network up to one layer. Several threads may call it at once."""

    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        checkpoint.check_layer(layer)
        self.checkpoint, self.ops = checkpoint, ops
        self.blocks: list[UtteranceLayer] = []
        self.earlier_layers: Sequence[int] = ()
        """More layers to output. Their columns come before those of the last layer."""

    @staticmethod
    def make_blocks(weights: Weights, numbers: range) -> list[UtteranceLayer]:
        """These blocks, counted from 0. Adapting an encoder calls this too, with weights that are being trained."""
        return [Block(weights, f"encoder.layers.{number}") for number in numbers]

    @abstractmethod
    def num_frames(self, samples: int) -> int:
        """The number of frames for this many samples."""

    def __call__(self, waves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each utterance's [frames, dim] float32 features, computed as one batch."""
        frames, counts = self.encode(Waves.join(waves, self.ops.device))
        return np.split(Download(frames.float()).wait(), np.cumsum(counts)[:-1])

    @torch.inference_mode()
    def encode(self, waves: Waves) -> tuple[Tensor, list[int]]:
        """The batch's frames end to end, and each utterance's count of them. This never waits for the device."""
        device, counts = self.ops.device, [self.num_frames(len(span)) for span in waves.spans]
        long_enough = Waves(waves.samples, [span for span, count in zip(waves.spans, counts, strict=True) if count])
        if not long_enough.spans:
            width = self.checkpoint.dim * (len(self.earlier_layers) + 1)
            return torch.empty(0, width, dtype=self.ops.activation_dtype, device=device), counts
        # The caller may be a training loop under autocast, which must not change the precision.
        with torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False):
            packing = Packing([count for count in counts if count], device)
            x, kept = self._embed(long_enough, packing), []
            for layer, block in enumerate(self.blocks, 1):
                x = block(x, packing)
                if layer in self.earlier_layers:
                    kept.append(x)
        return torch.cat([*kept, x], 1) if kept else x, counts

    @abstractmethod
    def _embed(self, waves: Waves, packing: Packing) -> Tensor:
        """The input of the first transformer block, laid out as `packing` says. Every utterance has a frame."""

    def _apart(self, front_end: Callable[[Waves, Packing], Tensor], waves: Waves, packing: Packing) -> Tensor:
        """Run a front end that is written in torch. Our kernels give it one utterance at a time, for the same bits."""
        if self.ops.packs_samples:
            return front_end(waves, packing)
        alone = zip(waves.spans, packing.lengths, strict=True)
        return torch.cat(
            [front_end(Waves(waves.samples, [span]), Packing([count], packing.device)) for span, count in alone]
        )
