"""The network of free_encoder.py. It is a file apart so that only the jobs import torch, as with a real encoder."""

import weakref
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.compute.transfers import Download
from espresso_ext.encoders import running
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import EncoderModel, Waves

_FREE = defaultdict[int, list[np.ndarray]](list)
_NOISE = np.random.default_rng(0).integers(1, 60, 4096, np.uint8)


class FreeDownload(Download):
    """Memory that is filled once, with small finite numbers, in place of a card's copy."""

    def __init__(self, tensor: Tensor) -> None:
        free = _FREE[size := 1 << (tensor.nbytes + 8).bit_length()]
        buffer = free.pop() if free else np.resize(_NOISE, size)
        weakref.finalize(lent := buffer[:], free.append, buffer)
        self._done = None
        self._host = torch.from_numpy(lent).view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


class FreeModel(EncoderModel):
    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, TorchOps("bf16", torch.device("meta")))
        # A quantizer needs values. It gets zeros on the processor, so few that its work is negligible.
        self._device = "meta" if checkpoint.dim > 1 else "cpu"
        if self._device == "meta":
            running.Download = FreeDownload  # type: ignore[misc]

    def num_frames(self, samples: int) -> int:
        return max((samples - 400) // self.checkpoint.hop + 1, 0)

    def encode(self, waves: Waves) -> tuple[Tensor, list[int]]:
        counts = [self.num_frames(len(span)) for span in waves.spans]
        width = self.checkpoint.dim * (len(self.earlier_layers) + 1)
        return torch.zeros(sum(counts), width, dtype=self.ops.activation_dtype, device=self._device), counts

    def _embed(self, waves: Waves, packing: Packing) -> Tensor:
        raise NotImplementedError
