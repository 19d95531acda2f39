"""What every encoder does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.transformer import Block


class EncoderModel(ABC):
    """Calls may come from several threads at once."""

    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        checkpoint.check_layer(layer)
        self.checkpoint, self.ops = checkpoint, ops
        self.blocks: list[Block] = []
        self.earlier_layers: Sequence[int] = ()
        """Those whose outputs are given too, in the columns before the last layer's."""

    @abstractmethod
    def num_frames(self, samples: int) -> int:
        """One more for each `checkpoint.hop` samples more."""

    @torch.inference_mode()
    def __call__(self, waves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Mono samples to [frames, dim] features, for each utterance."""
        counts = [self.num_frames(len(wave)) for wave in waves]
        if not any(counts):
            return [np.empty((0, self.checkpoint.dim * (len(self.earlier_layers) + 1)), np.float32) for _ in waves]
        voiced = [self._prepare(wave) for wave, count in zip(waves, counts, strict=True) if count]
        x = self._encode(voiced, [count for count in counts if count])
        return np.split(x.to("cpu", copy=True).numpy(), np.cumsum(counts)[:-1])

    @abstractmethod
    def _encode(self, waves: list[Tensor], lengths: list[int]) -> Tensor:
        """The waves' frames, end to end. Each has at least one."""

    def _through_blocks(self, x: Tensor, lengths: list[int]) -> Tensor:
        kept = []
        for layer, block in enumerate(self.blocks, 1):
            x = block(x, lengths)
            kept += [x] * (layer in self.earlier_layers)
        return torch.cat([*kept, x], 1) if kept else x

    def _prepare(self, wave: np.ndarray) -> Tensor:
        if self.checkpoint.normalize:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + self.checkpoint.epsilon)
        return torch.from_numpy(np.require(wave, np.float32, ["C", "W"])).to(self.ops.device)
