"""Loading an encoder, and choosing its precision by measuring on this machine."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name

import numpy as np
import torch

from espresso_ext.compute.backends import bf16_is_faster, plain_ops
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import EncoderModel
from espresso_ext.runtime.values import Layers, layers_of

MIN_COSINE = 0.999
_ENOUGH_FRAMES = 250


def load_encoder(checkpoint: Checkpoint, layer: Layers, precision: str, device: torch.device) -> EncoderModel:
    *earlier, last = layers_of(layer)
    model = resolve_name(checkpoint.kind.class_path)(checkpoint, last, plain_ops(device, precision))
    model.earlier_layers = earlier
    return model


def load_fastest(
    checkpoint: Checkpoint, layer: Layers, device: torch.device, sample: Iterable[np.ndarray]
) -> EncoderModel:
    """The model in bf16 if that is faster here and close to fp32 on the waves of `sample`, and otherwise in fp32."""
    if not checkpoint.files or not bf16_is_faster(device):
        return load_encoder(checkpoint, layer, "fp32", device)

    def kept_on_device(read: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        """A card gets each weight once. A processor packs it from the open file, and keeps no third copy."""
        return read if device.type == "cpu" else cache(lambda: read().to(device))

    readers = {name: kept_on_device(read) for name, read in checkpoint.tensors().items()}
    opened = replace(checkpoint, readers=readers)
    exact, rounded = (load_encoder(opened, layer, precision, device) for precision in ("fp32", "bf16"))
    readers.clear()
    frames, distance = 0, 0.0
    for wave in sample:
        [expected], [found] = exact([wave]), rounded([wave])
        if len(found):
            frames, distance = frames + len(found), distance + len(found) * (1 - mean_cosine(expected, found))
        # A few frames can be far off, so the trial ends early only if bf16 is well within the limit.
        if frames >= _ENOUGH_FRAMES and distance < frames * (1 - MIN_COSINE) / 2:
            break
    return rounded if distance < frames * (1 - MIN_COSINE) else exact


def mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """The cosine similarity of each pair of frames, averaged."""
    return float(torch.cosine_similarity(torch.from_numpy(a), torch.from_numpy(b)).mean())
