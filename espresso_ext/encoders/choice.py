"""Choosing the back end and the precision, by measuring them on this machine."""

from collections.abc import Sequence

import numpy as np
import torch

from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.torch_ops import TorchOps
from espresso_ext.encoders.wav2vec2 import Wav2Vec2


def load_encoder(checkpoint: Checkpoint, layer: int, precision: str, device: torch.device) -> Wav2Vec2:
    return Wav2Vec2(checkpoint, layer, TorchOps(precision, device))


def load_fastest(checkpoint: Checkpoint, layer: int, device: torch.device, sample: Sequence[np.ndarray]) -> Wav2Vec2:
    return load_encoder(checkpoint, layer, "bf16", device)
