"""Self-attention over a packed batch in torch, with each utterance attending only to itself.

On CUDA we call the fused kernels by name. `scaled_dot_product_attention` may choose cuDNN's kernel, which plans anew
for every shape, and the switch that forbids it would affect the user's whole process.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.packing import Packing

_FEWEST_QUERIES = 16


class PositionBias(NamedTuple):
    """WavLM's addition to the attention scores: the query's gate times a value for its distance to the key."""

    gates: Tensor
    """[rows, heads]"""
    by_distance: Callable[[int], Tensor]
    """For T frames, the [heads, 2 T - 1] values of the distances from 1 - T to T - 1."""


def attend(qkv: Tensor, packing: Packing, bias: PositionBias | None, max_scores: int) -> Tensor:
    """From [rows, 3, heads, size] queries, keys and values to [rows, heads, size].

    A bias is built for about `max_scores` pairs of a query and a key at a time.
    """
    size = qkv.shape[3]
    is_fused = has_fused_kernels(qkv.device) and size % 8 == 0 and size <= 256
    if is_fused and bias is None and qkv.dtype != torch.float32:
        return _flash(*qkv.unbind(1), packing)
    return _by_groups(
        qkv, packing, bias, max_scores, _efficient if is_fused else functional.scaled_dot_product_attention
    )


@cache
def has_fused_kernels(device: torch.device) -> bool:
    """Flash attention, and bf16 in memory-efficient attention, need an Ampere or later GPU."""
    is_ampere = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return is_ampere and torch.backends.cuda.is_flash_attention_available()


def _flash(query: Tensor, key: Tensor, value: Tensor, packing: Packing) -> Tensor:
    """The call behind `torch.nn.attention.varlen.varlen_attn`, which torch before 2.10 lacks."""
    offsets, longest = packing.offsets, packing.longest
    return torch.ops.aten._flash_attention_forward(
        query, key, value, offsets, offsets, longest, longest, dropout_p=0.0, is_causal=False, return_debug_mask=False
    )[0]


def _efficient(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    mask = mask.expand(*query.shape[:3], key.shape[2])
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, mask, compute_log_sumexp=False)[0]


def _by_groups(
    qkv: Tensor, packing: Packing, bias: PositionBias | None, max_scores: int, kernel: Callable[..., Tensor]
) -> Tensor:
    """Call `kernel` on each group of utterances of similar length, padded to one length.

    The queries are taken in reverse order. The distance from query r to key j then depends on r + j, so that the table
    of all distances is a view of `by_distance` and takes no memory.
    """
    groups, heads = packing.groups, qkv.shape[2]
    queries, keys_and_values = qkv[:, 0][groups.reversed_rows], qkv[:, 1:][groups.rows]
    gates = bias.gates[groups.reversed_rows].to(qkv.dtype) if bias else None
    masks, result, first = groups.mask.to(qkv.dtype), torch.empty_like(queries), 0
    for count, length in groups.shapes:
        rows, first = slice(first, first + count * length), first + count * length
        query, output = (each[rows].unflatten(0, (count, length)).transpose(1, 2) for each in (queries, result))
        key, value = keys_and_values[rows].unflatten(0, (count, length)).permute(2, 0, 3, 1, 4)
        mask = masks[rows].view(count, 1, 1, length)
        if bias is None or gates is None:
            output.copy_(kernel(query, key, value, mask))
            continue
        gate = gates[rows].view(count, length, heads, 1).transpose(1, 2)
        by_key = bias.by_distance(length).to(qkv.dtype).unfold(1, length, 1)
        step = max(_FEWEST_QUERIES, max_scores // (count * heads * length))
        for start in range(0, length, step):
            part = slice(start, start + step)
            # Without `out`, the result would take the strides of the inputs. The fused kernel needs contiguous rows.
            scores = qkv.new_empty(count, heads, min(step, length - start), length)
            torch.addcmul(mask, gate[:, :, part], by_key[:, part], out=scores)
            output[:, :, part] = kernel(query[:, :, part], key, value, scores)
    return result[groups.unpad]
