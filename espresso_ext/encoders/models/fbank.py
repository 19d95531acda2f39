"""lhotse's log mel filter bank: the baseline that needs no pretrained model."""

import numpy as np
import torch
from lhotse import Fbank, FbankConfig
from torch import Tensor

from espresso_ext.compute.backends import plain_ops
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import EncoderModel, Waves

_WINDOW = 400


class FilterBank(EncoderModel):
    """It always runs on the processor's cores, in float32, since it costs little more than reading the audio."""

    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, plain_ops(torch.device("cpu")))
        self.extractor = Fbank(FbankConfig(num_mel_bins=checkpoint.dim))

    def num_frames(self, samples: int) -> int:
        return (samples + self.checkpoint.hop // 2) // self.checkpoint.hop if samples >= _WINDOW else 0

    def _embed(self, waves: Waves, packing: Packing) -> Tensor:
        frames = [self.extractor.extract(wave, self.checkpoint.sample_rate) for wave in waves.arrays()]
        return torch.from_numpy(np.concatenate(frames))
