"""The strided convolutions with which wav2vec 2.0 and its relatives turn samples into frames.

The first convolution's output is the largest tensor of the network. In the base models a group norm follows it, which
normalises each channel over the whole utterance. A channel is linear in a window of samples, so its mean and variance
follow from the moments of the windows. We fold the norm into the weights, and so save two passes over that tensor.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.packing import Packing, round_up
from espresso_ext.compute.torch_ops import Layer, join
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import Waves
from espresso_ext.encoders.models.transformer import Weights

CONV_EPS = 1e-5
_CACHED_FRAMES = 256
"""Our kernels take an utterance in chunks of this many frames, whose early layers stay in the processor's cache."""
_SLOT_FRAMES = 4
"""A packed batch is cut into slots of this many frames. All the samples of a slot belong to one utterance."""


class Convolutions:
    def __init__(self, checkpoint: Checkpoint, weights: Weights) -> None:
        config, self.ops, self.checkpoint = weights.config, weights.ops, checkpoint
        kernels, strides = config["conv_kernel"], config["conv_stride"]
        self.kernel, self.stride, self.hop = kernels[0], strides[0], checkpoint.hop
        self.receptive_field = 1 + sum((size - 1) * math.prod(strides[:i]) for i, size in enumerate(kernels))
        name = "feature_extractor.conv_layers.{}.{}".format
        grouped = config["feat_extract_norm"] == "group"
        self.first = weights.pair(name(0, "conv"))
        self.group_norm = weights.pair(name(0, "layer_norm")) if grouped else None
        self.later_layers: list[Layer] = []
        for i, stride in enumerate(strides):
            if i > 0:
                self.later_layers.append(self.ops.conv(*weights.pair(name(i, "conv")), stride, gelu=grouped))
            if not grouped:
                self.later_layers.append(self.ops.norm(*weights.pair(name(i, "layer_norm")), CONV_EPS, gelu=True))

    def num_frames(self, samples: int) -> int:
        return max(0, (samples - self.receptive_field) // self.hop + 1)

    def __call__(self, waves: Waves, packing: Packing) -> Tensor:
        if self.ops.packs_samples:
            return self._whole_batch(waves, packing)
        return torch.cat([chunk for wave in waves.arrays() for chunk in self._one_utterance(wave)])

    def _one_utterance(self, samples: np.ndarray) -> list[Tensor]:
        """An utterance's frames, in chunks."""
        if self.checkpoint.normalize:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + self.checkpoint.epsilon)
        wave, (weight, bias) = torch.from_numpy(samples.astype(np.float32, copy=False)), self.first
        if self.group_norm:
            windows = wave.double().unfold(0, self.kernel, self.stride)
            mean = windows.mean(0)
            centred = windows - mean
            taps, bias = self._fold_group_norm(mean, centred.T @ centred / len(windows))
            weight = taps[:, None]
        first = self.ops.exact().conv(weight, bias, self.stride, gelu=self.group_norm is not None)
        frames = self.num_frames(len(wave))
        size = math.ceil(frames / math.ceil(frames / _CACHED_FRAMES))
        chunks = []
        for start in range(0, frames, size):
            last = min(start + size, frames) - 1
            chunks.append(self._finish(first(wave[start * self.hop : last * self.hop + self.receptive_field, None])))
        return chunks

    def _whole_batch(self, waves: Waves, packing: Packing) -> Tensor:
        """All the utterances at once, each padded to whole slots.

        The convolutions have no padding of their own, so every frame that lies inside an utterance is exact.
        The frames that reach into its padding or into the next utterance are dropped at the end.
        """
        size = _SLOT_FRAMES * self.hop
        slots = Packing(round_up(waves.lengths, size) // size, packing.device)
        remaining = slots.rows(waves.lengths, step=-size)[:, None]  # The samples from a slot's start to the end.
        steps = torch.arange(size + self.kernel, device=packing.device)
        samples = waves.take(slots.rows(waves.starts, step=size)[:, None] + torch.minimum(steps, remaining - 1))
        if self.checkpoint.normalize:
            samples = self._normalized(samples, steps < remaining.clamp_max(size), slots)

        # A column of ones lets the product add the bias.
        windows = functional.pad(samples.unfold(1, self.kernel, self.stride)[:, : size // self.stride], (0, 1), value=1)
        if self.group_norm:
            is_whole = steps[: size : self.stride] + self.kernel <= remaining
            counted = (windows * is_whole[..., None]).double()
            sums = slots.sums(counted.mT @ counted)
            moments = sums / sums[:, -1:, -1:]
            mean = moments[:, -1, :-1]
            taps, bias = self._fold_group_norm(mean, moments[:, :-1, :-1] - mean[:, :, None] * mean[:, None])
        else:
            taps, bias = self.first[0][:, 0], self.first[1]
        windows, matrix = _operands(windows, torch.cat([taps.mT, bias[..., None, :]], -2), self.ops.dtype)

        chunk = max(1, self.ops.chunk_values // (windows.shape[1] * matrix.shape[-1]))
        overlap = math.ceil((self.receptive_field - self.hop) / size)
        used_slots = int(slots.starts[-1]) + math.ceil(packing.lengths[-1] / _SLOT_FRAMES)
        chunks = []
        for start in range(0, used_slots, chunk):
            part = slice(start, start + chunk + overlap)
            if self.group_norm:
                x = torch.ops.aten.gelu_(windows[part] @ matrix.index_select(0, slots.owners[part]))
            else:
                x = windows[part] @ matrix
            chunks.append(self._finish(x.flatten(0, 1))[: chunk * _SLOT_FRAMES])
        return join(chunks).index_select(0, packing.rows(_SLOT_FRAMES * slots.starts))

    def _normalized(self, samples: Tensor, is_counted: Tensor, slots: Packing) -> Tensor:
        """Bring each utterance to zero mean and unit variance."""
        counted = (samples * is_counted).double()
        by_slot = torch.stack([is_counted.sum(1).double(), counted.sum(1), counted.square().sum(1)], 1)
        count, total, squares = slots.sums(by_slot)[slots.owners].split(1, 1)
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        return (samples - mean.float()) / (variance + self.checkpoint.epsilon).sqrt().float()

    def _fold_group_norm(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """The first convolution's [channels, kernel] taps and its bias, with the group norm folded in.

        The arguments are the float64 moments of an utterance's windows. They may have a leading axis of utterances.
        """
        assert self.group_norm
        taps, (gain, shift) = self.first[0][:, 0].double(), self.group_norm
        variance = (taps @ covariance * taps).sum(-1).clamp_min(0)
        taps = taps * (gain / (variance + CONV_EPS).sqrt())[..., None]
        return taps.float(), (shift - (taps @ mean[..., None])[..., 0]).float()

    def _finish(self, x: Tensor) -> Tensor:
        for layer in self.later_layers:
            x = layer(x)
        return x


def _operands(windows: Tensor, matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Operands in `dtype` whose product is nearly as accurate as that of the float32 ones.

    Rounding samples to bf16 would add noise that drowns the quiet frequency bands. So each operand is split into its
    rounded value and the remainder, and the product sums the three terms that matter. The windows' last column is
    all ones and has no remainder, which leaves 32 columns for a kernel of 10: a good size for tensor cores.
    """
    if dtype == torch.float32:
        return windows, matrix
    x, w = windows.to(dtype), matrix.to(dtype)
    x_rest, w_rest = (windows - x).to(dtype), (matrix - w).to(dtype)
    return torch.cat([x, x, x_rest[..., :-1]], -1), torch.cat([w, w_rest, w[..., :-1, :]], -2)
