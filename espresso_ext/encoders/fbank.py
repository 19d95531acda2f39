"""lhotse's log mel filter bank: the baseline that needs no pretrained model."""

import numpy as np
import torch
from lhotse import Fbank, FbankConfig
from torch import Tensor

from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.encoders.base import EncoderModel
from espresso_ext.encoders.checkpoint import Checkpoint

_WINDOW = 400


class FilterBank(EncoderModel):
    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, ops.exact())
        self.extractor = Fbank(FbankConfig(num_mel_bins=checkpoint.dim))

    def num_frames(self, samples: int) -> int:
        return (samples + self.checkpoint.hop // 2) // self.checkpoint.hop if samples >= _WINDOW else 0

    def _encode(self, waves: list[Tensor], lengths: list[int]) -> Tensor:
        frames = [self.extractor.extract(wave.cpu().numpy(), self.checkpoint.sample_rate) for wave in waves]
        return torch.from_numpy(np.concatenate(frames))
