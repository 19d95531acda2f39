"""wav2vec 2.0 (Baevski et al., 2020) and its relatives HuBERT, WavLM and data2vec, up to one layer."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor

from espresso_ext.compute.attention import PositionBias
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import Layer, TorchOps, UtteranceLayer
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import EncoderModel, Waves
from espresso_ext.encoders.models.convolutions import CONV_EPS, Convolutions
from espresso_ext.encoders.models.transformer import Block, Weights

_DISTANCE_TABLE = "encoder.layers.0.attention.rel_attn_embed.weight"


class _GatedBias:
    """WavLM's relative position bias in one block. Each query scales the blocks' shared table by its own gate."""

    def __init__(self, weights: Weights, attention: str, by_distance: Callable[[int], Tensor]) -> None:
        weight, bias = weights.pair(f"{attention}.gru_rel_pos_linear")
        self.weight = weight.unflatten(0, (2, -1)).sum(1).to(weights.ops.activation_dtype)
        self.bias, self.by_distance = bias.view(2, -1).sum(1), by_distance
        self.gain = weights.get(f"{attention}.gru_rel_pos_const").flatten()

    def __call__(self, x: Tensor) -> PositionBias:
        a, b = (x.unflatten(1, (len(self.gain), -1)) @ self.weight.T + self.bias).sigmoid().unbind(2)
        return PositionBias(a * (b * self.gain - 1) + 2, self.by_distance)


def _by_distance(table: Tensor, farthest: int, frames: int) -> Tensor:
    """Look up the distances from 1 - frames to frames - 1 in a [heads, buckets] table.

    Each direction has half of the buckets. Half of those hold one distance each, and the rest grow logarithmically.
    """
    distances = torch.arange(1 - frames, frames, device=table.device)
    half, size = table.shape[1] // 2, distances.abs()
    near = half // 2
    far = near + (size.clamp_min(1) / near).log() / math.log(farthest / near) * (half - near)
    buckets = half * (distances > 0) + torch.where(size < near, size, far.long().clamp_max(half - 1))
    return table[:, buckets].contiguous()


def _positional(weights: Weights) -> UtteranceLayer:
    """The positional embedding: one wide convolution or, in data2vec, a stack of narrow ones."""
    ops, name = weights.ops, "encoder.pos_conv_embed"
    depth = sum(key.startswith(f"{name}.layers.") and key.endswith("weight") for key in weights.tensors)
    if not depth:
        length = weights.get(f"{name}.conv.weight_g", f"{name}.conv.parametrizations.weight.original0")
        direction = weights.get(f"{name}.conv.weight_v", f"{name}.conv.parametrizations.weight.original1")
        kernel = direction * (length / direction.square().sum((0, 1), keepdim=True).sqrt())
        return ops.positional(kernel, weights.get(f"{name}.conv.bias"))
    convs = [ops.positional(*weights.pair(f"{name}.layers.{i}.conv"), bare=True) for i in range(depth)]
    ones = torch.ones(weights.config["hidden_size"], device=ops.device)
    norm = ops.norm(ones, ones - 1, CONV_EPS, gelu=True)

    def apply(x: Tensor, packing: Packing) -> Tensor:
        y = x
        for conv in convs:
            y = norm(conv(y, packing))
        return x + y

    return apply


class Wav2Vec2(EncoderModel):
    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, ops)
        weights, config = Weights(checkpoint, ops), checkpoint.config
        self.convolutions, self.positional = Convolutions(checkpoint, weights), _positional(weights)
        self.projection: list[Layer] = []
        if config.get("feat_proj_layer_norm", True):
            self.projection.append(weights.norm("feature_projection.layer_norm"))
        if config.get("projects", True):  # fairseq leaves it out where the widths are equal.
            self.projection.append(weights.linear("feature_projection.projection"))
        # A pre-norm model has this norm after its last block, so no layer's output includes it.
        self.norm = None if config["do_stable_layer_norm"] else weights.norm("encoder.layer_norm")
        self.blocks = self.make_blocks(weights, range(layer))

    @staticmethod
    def make_blocks(weights: Weights, numbers: range) -> list[UtteranceLayer]:
        if _DISTANCE_TABLE not in weights.tensors:
            return EncoderModel.make_blocks(weights, numbers)
        table = weights.get(_DISTANCE_TABLE).T.to(weights.ops.activation_dtype)
        # Every block asks for the same few lengths.
        by_distance = lru_cache(maxsize=32)(partial(_by_distance, table, weights.config["max_bucket_distance"]))
        names = (f"encoder.layers.{number}" for number in numbers)
        return [Block(weights, name, _GatedBias(weights, f"{name}.attention", by_distance)) for name in names]

    def num_frames(self, samples: int) -> int:
        return self.convolutions.num_frames(samples)

    def _embed(self, waves: Waves, packing: Packing) -> Tensor:
        x = self.convolutions(waves, packing)
        for layer in self.projection:
            x = layer(x)
        x = self.positional(x, packing)
        return self.norm(x) if self.norm else x
