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

from espresso_ext.compute import triton_check
from espresso_ext.compute.packing import Packing

_FEWEST_QUERIES = 16
_TRITON_HEAD_SIZES = (16, 32, 64, 128)


class PositionBias(NamedTuple):
    """WavLM's addition to the attention scores: the query's gate times a value for its distance to the key."""

    gates: Tensor
    """[rows, heads]"""
    by_distance: Callable[[int], Tensor]
    """For T frames, the [heads, 2 T - 1] values of the distances from 1 - T to T - 1."""


class RelativeKeys(NamedTuple):
    """An addition to each key that depends on its distance from the query (Shaw et al., 2018). All heads share it."""

    table: Tensor
    """[distances, size], for the distances from `-left` up. A key that is farther away takes the nearest row."""
    left: int


Bias = PositionBias | RelativeKeys


def attend(qkv: Tensor, packing: Packing, bias: Bias | None, max_scores: int) -> Tensor:
    """From [rows, 3, heads, size] queries, keys and values to [rows, heads, size].

    A bias is built for about `max_scores` pairs of a query and a key at a time.
    """
    heads, size = qkv.shape[2:]
    is_fused = has_fused_kernels(qkv.device) and size % 8 == 0 and size <= 256
    if is_fused and qkv.dtype != torch.float32:
        if bias is None:
            return _flash(qkv, packing)
        suits_triton = qkv.is_cuda and size in _TRITON_HEAD_SIZES
        if isinstance(bias, PositionBias) and suits_triton and triton_works(qkv.device, qkv.dtype, heads, size):
            return _in_triton(qkv, packing, bias)
    kernel = _efficient if is_fused else functional.scaled_dot_product_attention
    return _by_groups(qkv, packing, bias, max_scores, kernel)


@cache
def has_fused_kernels(device: torch.device) -> bool:
    """Flash attention, and bf16 in memory-efficient attention, need an Ampere or later GPU."""
    is_ampere = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return is_ampere and torch.backends.cuda.is_flash_attention_available()


@cache
def triton_works(device: torch.device, dtype: torch.dtype, heads: int, size: int) -> bool:
    """Whether Triton can build our kernel for this GPU, and it gives torch's results on a small example."""
    random, lengths = torch.Generator().manual_seed(0), [150, 1, 64]
    shapes = (sum(lengths), 3, heads, size), (sum(lengths), heads), (heads, 511)
    qkv, gates, table = (torch.randn(shape, generator=random, device="cpu").to(device, dtype) for shape in shapes)
    bias = PositionBias(gates, lambda frames: table[:, 256 - frames : 255 + frames])
    packing = Packing(lengths, device)
    expected = _by_groups(qkv.float(), packing, bias, 1 << 24, functional.scaled_dot_product_attention)

    def check() -> None:
        torch.testing.assert_close(_in_triton(qkv, packing, bias).float(), expected, atol=0.04, rtol=0.02)

    return triton_check.passes(check, otherwise="WavLM's attention runs in torch")


def _in_triton(qkv: Tensor, packing: Packing, bias: PositionBias) -> Tensor:
    from espresso_ext.compute import biased_attention

    return biased_attention.attend(qkv, packing, *bias)


def _flash(qkv: Tensor, packing: Packing) -> Tensor:
    """The call behind `torch.nn.attention.varlen.varlen_attn`, which torch before 2.10 lacks."""
    (query, key, value), offsets, longest = qkv.unbind(1), packing.offsets, packing.longest
    return torch.ops.aten._flash_attention_forward(
        query, key, value, offsets, offsets, longest, longest, dropout_p=0.0, is_causal=False, return_debug_mask=False
    )[0]


def _efficient(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    mask = mask.expand(*query.shape[:3], key.shape[2])
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, mask, compute_log_sumexp=False)[0]


def _by_groups(
    qkv: Tensor, packing: Packing, bias: Bias | None, max_scores: int, kernel: Callable[..., Tensor]
) -> Tensor:
    """Call `kernel` on each group of utterances of similar length, padded to one length.

    The queries are taken in reverse order. The distance from query r to key j then depends on r + j, so that the table
    of all distances is a view of one row and takes no memory.
    """
    groups, heads = packing.groups, qkv.shape[2]
    queries, keys_and_values = qkv[:, 0][groups.reversed_rows], qkv[:, 1:][groups.rows]
    if isinstance(bias, PositionBias):
        by_query = bias.gates[groups.reversed_rows, :, None].to(qkv.dtype)
    elif bias:
        by_query = queries @ (bias.table.T * qkv.shape[3] ** -0.5).to(qkv.dtype)
    masks, result, first = groups.mask.to(qkv.dtype), torch.empty_like(queries), 0
    for count, length in groups.shapes:
        rows, first = slice(first, first + count * length), first + count * length
        query, output = (each[rows].unflatten(0, (count, length)).transpose(1, 2) for each in (queries, result))
        key, value = keys_and_values[rows].unflatten(0, (count, length)).permute(2, 0, 3, 1, 4)
        mask = masks[rows].view(count, 1, 1, length)
        if bias is None:
            output.copy_(kernel(query, key, value, mask))
            continue
        own = by_query[rows].unflatten(0, (count, length)).transpose(1, 2)
        if isinstance(bias, PositionBias):
            by_key = bias.by_distance(length).to(qkv.dtype).unfold(1, length, 1)
        else:
            places = torch.arange(bias.left + 1 - length, bias.left + length, device=qkv.device)
            by_key = places.clamp_(0, len(bias.table) - 1).unfold(0, length, 1)[None]
        step = max(_FEWEST_QUERIES, max_scores // (count * heads * length))
        for start in range(0, length, step):
            part = slice(start, start + step)
            # Without `out`, the result would take the strides of the inputs. The fused kernel needs contiguous rows.
            scores = qkv.new_empty(count, heads, min(step, length - start), length)
            if isinstance(bias, PositionBias):
                torch.addcmul(mask, own[:, :, part], by_key[:, part], out=scores)
            else:
                torch.gather(own[:, :, part], 3, by_key[:, part].expand_as(scores), out=scores).add_(mask)
            output[:, :, part] = kernel(query[:, :, part], key, value, scores)
    return result[groups.unpad]
