"""WavLM's attention over a packed batch on a GPU, in Triton.

It is flash attention (Dao, 2023) over the utterances' offsets. The position bias is computed inside the kernel, so it
is never written to memory and nothing is padded.
"""

# ruff: noqa: ANN001, ANN201 (Triton reads a kernel's annotations as its own types)
# mypy: allow-untyped-defs
import math
from collections.abc import Callable
from contextlib import nullcontext

import torch
import triton
import triton.language as tl
from torch import Tensor

from espresso_ext.compute.packing import Packing

BLOCK = 64
"""A block of threads takes this many queries of one head, and visits their keys this many at a time."""
OPTIONS = {"num_warps": 4, "num_stages": 2}
_LOG2_E = tl.constexpr(math.log2(math.e))


def attend(qkv: Tensor, packing: Packing, gates: Tensor, by_distance: Callable[[int], Tensor]) -> Tensor:
    """From [rows, 3, heads, size] to [rows, heads, size]. The last two arguments are those of a `PositionBias`.

    `size` must be a power of two, and at least 16.
    """
    rows, _, heads, size = qkv.shape
    # The table covers whole blocks, so reading it needs no mask. Few sizes occur, so it is nearly always cached.
    reach = max(BLOCK, triton.next_power_of_2(packing.longest))
    inputs = (each.contiguous() for each in (qkv, gates.float(), by_distance(reach).to(qkv.dtype)))
    output, grid = qkv.new_empty(rows, heads, size), (triton.cdiv(packing.longest, BLOCK), heads, len(packing.lengths))
    with torch.cuda.device(qkv.device) if qkv.is_cuda else nullcontext():
        kernel[grid](*inputs, packing.offsets, output, reach, heads, size, size**-0.5, BLOCK, **OPTIONS)
    return output


@triton.jit
def kernel(
    qkv,
    gates,
    table,
    offsets,
    output,
    reach,
    heads: tl.constexpr,
    size: tl.constexpr,
    scale: tl.constexpr,
    block: tl.constexpr,
):
    first, head, utterance = tl.program_id(0) * block, tl.program_id(1), tl.program_id(2)
    start = tl.load(offsets + utterance)
    length = tl.load(offsets + utterance + 1) - start
    if first >= length:
        return
    width: tl.constexpr = heads * size
    qkv += start.to(tl.int64) * 3 * width + head * size
    output += start.to(tl.int64) * width + head * size
    table += head * (2 * reach - 1) + reach - 1  # The place of distance 0.
    queries, columns = first + tl.arange(0, block)[:, None], tl.arange(0, size)[None, :]
    query = tl.load(qkv + queries * 3 * width + columns, queries < length, 0.0)
    gate = tl.load(gates + (start + queries) * heads + head, queries < length, 0.0) * _LOG2_E

    # The softmax is accumulated in base 2, relative to each query's largest score so far.
    largest = tl.full([block], -float("inf"), tl.float32)
    total, result = tl.zeros([block], tl.float32), tl.zeros([block, size], tl.float32)
    for first_key in range(0, length, block):
        keys = first_key + tl.arange(0, block)
        places, is_real = qkv + keys[:, None] * 3 * width + columns, keys < length
        key = tl.load(places + width, is_real[:, None], 0.0)
        value = tl.load(places + 2 * width, is_real[:, None], 0.0)
        bias = gate * tl.load(table + (keys[None, :] - queries)).to(tl.float32)
        scores = tl.where(is_real[None, :], tl.dot(query, tl.trans(key)) * (scale * _LOG2_E) + bias, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_largest[:, None]), tl.exp2(largest - new_largest)
        result = tl.dot(weights.to(value.dtype), value, result * decay[:, None])
        total, largest = total * decay + tl.sum(weights, 1), new_largest
    tl.store(output + queries * width + columns, (result / total[:, None]).to(query.dtype), queries < length)
