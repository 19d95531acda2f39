"""The back end for training: the layers of an encoder's blocks, in operations that torch can differentiate."""

import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.attention import Bias, PositionBias
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import Layer, Linear, TorchOps, UtteranceLayer


class TrainingOps(TorchOps):
    """Frames pass from layer to layer in float32. `dropout` applies to whatever a block adds to them."""

    def __init__(self, precision: str, device: torch.device, dropout: float) -> None:
        super().__init__(precision, device)
        self.activation_dtype, self.dropout = torch.float32, dropout

    def linear(self, weight: Tensor, bias: Tensor, gelu: bool = False, swish: bool = False) -> Linear:
        weight, bias = weight.to(self.dtype), bias.to(self.dtype)

        def apply(x: Tensor, add: Tensor | None = None) -> Tensor:
            y = _activated(functional.linear(x.to(self.dtype), weight, bias), gelu, swish)
            return y if add is None else add + dropout(y, self.dropout, training=True)

        return apply

    def norm(self, weight: Tensor, bias: Tensor, eps: float, gelu: bool = False, swish: bool = False) -> Layer:
        return lambda x: _activated(functional.layer_norm(x.float(), weight.shape, weight, bias, eps), gelu, swish)

    def gated_conv(self, weight: Tensor) -> UtteranceLayer:
        channels, _, kernel = weight.shape

        def apply(x: Tensor, packing: Packing) -> Tensor:
            layout = packing.spaced(kernel - 1, 1)
            rows, gated = packing.rows(layout.starts), functional.glu(x).float()
            spaced = gated.new_zeros(layout.total, channels).index_copy(0, rows + kernel - 1, gated)
            return functional.conv1d(spaced.T[None], weight, groups=channels)[0].T.index_select(0, rows)

        return apply

    def attention(self, qkv: Tensor, packing: Packing, heads: int, bias: Bias | None = None) -> Tensor:
        results = []
        for start, own in zip(packing.starts.tolist(), qkv.split(packing.lengths.tolist()), strict=True):
            query, key, value = own.float().unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)[:, None]
            scores = None if bias is None else _position_scores(bias, query[0], start)[None]
            results.append(functional.scaled_dot_product_attention(query, key, value, scores)[0].transpose(0, 1))
        return torch.cat(results).flatten(1)


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    """On a processor, torch's own dropout draws its mask several times more slowly than this."""
    return x * (torch.rand_like(x) >= share) / (1 - share) if training and share else x


def _activated(y: Tensor, gelu: bool, swish: bool) -> Tensor:
    return functional.silu(y) if swish else functional.gelu(y) if gelu else y


def _position_scores(bias: Bias, query: Tensor, start: int) -> Tensor:
    """The [heads, T, T] additions to the scores of the utterance that starts at this row, given its queries."""
    heads, length, size = query.shape
    places = torch.arange(length, device=query.device)
    distances = places - places[:, None]
    if isinstance(bias, PositionBias):
        return bias.gates[start : start + length].T[..., None] * bias.by_distance(length)[:, distances + length - 1]
    rows = (distances + bias.left).clamp(0, len(bias.table) - 1)
    return (query @ bias.table.T * size**-0.5).gather(2, rows.expand(heads, -1, -1))
