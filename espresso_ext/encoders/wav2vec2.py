"""wav2vec 2.0 (Baevski et al., 2020) and its kin HuBERT, WavLM and data2vec, up to one layer, on any back end.

Nothing is padded. Utterances lie end to end through the linear layers, and stay apart in the convolutions,
the group norm and attention.
"""

import math

import torch
from torch import Tensor

from espresso_ext.compute.torch_ops import Layer, PositionBias, TorchOps, UtteranceLayer
from espresso_ext.encoders.base import EncoderModel
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.transformer import Block, Weights

_CONV_EPS = 1e-5


class _FrontEnd:
    """The strided convolutions from samples to frames."""

    def __init__(self, weights: Weights) -> None:
        config, self.ops = weights.config, weights.ops
        self.strides = config["conv_stride"]
        self.hop = math.prod(self.strides)
        self.window = 1 + sum((size - 1) * math.prod(self.strides[:i]) for i, size in enumerate(config["conv_kernel"]))
        name = "feature_extractor.conv_layers.{}.{}".format
        grouped = config["feat_extract_norm"] == "group"
        self.first = weights.pair(name(0, "conv"))
        self.group_norm = weights.pair(name(0, "layer_norm")) if grouped else None
        self.rest: list[Layer] = []
        for i, stride in enumerate(self.strides):
            if i > 0:
                self.rest.append(self.ops.conv(*weights.pair(name(i, "conv")), stride, gelu=grouped))
            if not grouped:
                self.rest.append(self.ops.norm(*weights.pair(name(i, "layer_norm")), _CONV_EPS, gelu=True))

    def num_frames(self, samples: int) -> int:
        return max(0, (samples - self.window) // self.hop + 1)

    def __call__(self, wave: Tensor) -> list[Tensor]:
        """An utterance's frames, in chunks that are short enough for their early layers to stay in cache."""
        first = self.ops.exact().conv(*self._fold_group_norm(wave), self.strides[0], gelu=self.group_norm is not None)
        frames = self.num_frames(len(wave))
        size = math.ceil(frames / math.ceil(frames / self.ops.chunk_frames))
        chunks = []
        for start in range(0, frames, size):
            x = first(wave[start * self.hop : (min(start + size, frames) - 1) * self.hop + self.window, None])
            for layer in self.rest:
                x = layer(x)
            chunks.append(x)
        return chunks

    def _fold_group_norm(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        """The first convolution with its norm over time folded in.

        Each channel is linear in a window of samples, so its mean and variance follow from those of the windows.
        That spares two passes over the network's largest tensor, and lets the rest go in chunks.
        """
        if self.group_norm is None:
            return self.first
        taps, (gain, shift) = self.first[0][:, 0].double(), self.group_norm
        windows = wave.double().unfold(0, taps.shape[1], self.strides[0])
        mean = windows.mean(0)
        centred = windows - mean
        variance = (taps @ (centred.T @ centred / len(windows)) * taps).sum(1)
        taps = taps * (gain / (variance + _CONV_EPS).sqrt())[:, None]
        return taps.float()[:, None], (shift - taps @ mean).float()


class _GatedBias:
    """WavLM's relative positions: one table of distances for all the blocks, which each query scales by its gate."""

    def __init__(self, weights: Weights, attention: str) -> None:
        self.table = weights.get("encoder.layers.0.attention.rel_attn_embed.weight").T
        self.farthest = weights.config["max_bucket_distance"]
        weight, bias = weights.pair(f"{attention}.gru_rel_pos_linear")
        self.weight, self.bias = weight.unflatten(0, (2, -1)).sum(1), bias.view(2, -1).sum(1)
        self.gain = weights.get(f"{attention}.gru_rel_pos_const").flatten()

    def __call__(self, x: Tensor) -> PositionBias:
        a, b = (x.unflatten(1, (len(self.gain), -1)) @ self.weight.T + self.bias).sigmoid().unbind(2)
        return PositionBias(a * (b * self.gain - 1) + 2, self._by_distance)

    def _by_distance(self, frames: int) -> Tensor:
        """Each direction has half of the buckets. Half of those hold one distance each, and the rest grow."""
        distances = torch.arange(1 - frames, frames, device=self.table.device)
        half, size = self.table.shape[1] // 2, distances.abs()
        near = half // 2
        far = near + (size.clamp_min(1) / near).log() / math.log(self.farthest / near) * (half - near)
        return self.table[:, half * (distances > 0) + torch.where(size < near, size, far.long().clamp_max(half - 1))]


def _positional(weights: Weights) -> UtteranceLayer:
    """One wide convolution or, in data2vec, a stack of narrow ones."""
    ops, name = weights.ops, "encoder.pos_conv_embed"
    depth = sum(key.startswith(f"{name}.layers.") and key.endswith("weight") for key in weights.tensors)
    if not depth:
        length = weights.get(f"{name}.conv.weight_g", f"{name}.conv.parametrizations.weight.original0")
        direction = weights.get(f"{name}.conv.weight_v", f"{name}.conv.parametrizations.weight.original1")
        kernel = direction * (length / direction.square().sum((0, 1), keepdim=True).sqrt())
        return ops.positional(kernel, weights.get(f"{name}.conv.bias"))
    convs = [ops.positional(*weights.pair(f"{name}.layers.{i}.conv"), bare=True) for i in range(depth)]
    ones = torch.ones(weights.config["hidden_size"], device=ops.device)
    norm = ops.norm(ones, ones - 1, _CONV_EPS, gelu=True)

    def apply(x: Tensor, lengths: list[int]) -> Tensor:
        y = x
        for conv in convs:
            y = norm(conv(y, lengths))
        return x + y

    return apply


class Wav2Vec2(EncoderModel):
    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, ops)
        weights, config = Weights(checkpoint, ops), checkpoint.config
        self.front_end, self.positional = _FrontEnd(weights), _positional(weights)
        self.projection: list[Layer] = []
        if config.get("feat_proj_layer_norm", True):
            self.projection.append(weights.norm("feature_projection.layer_norm"))
        if config.get("projects", True):  # fairseq leaves it out where the widths are equal.
            self.projection.append(weights.linear("feature_projection.projection"))
        # A pre-norm model has this norm after its last block, where --layer leaves it out.
        self.norm = None if config["do_stable_layer_norm"] else weights.norm("encoder.layer_norm")
        gated = "encoder.layers.0.attention.rel_attn_embed.weight" in weights.tensors
        names = (f"encoder.layers.{i}" for i in range(layer))
        self.blocks = [
            Block(weights, name, _GatedBias(weights, f"{name}.attention") if gated else None) for name in names
        ]

    def num_frames(self, samples: int) -> int:
        return self.front_end.num_frames(samples)

    def _encode(self, waves: list[Tensor], lengths: list[int]) -> Tensor:
        x = torch.cat([chunk for wave in waves for chunk in self.front_end(wave)])
        for layer in self.projection:
            x = layer(x)
        x = self.positional(x, lengths)
        return self._through_blocks(self.norm(x) if self.norm else x, lengths)
