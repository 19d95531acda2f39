"""The forward-backward algorithm on a GPU, in Triton. Nothing here waits for the device.

A *pass* is one utterance with one graph, so a batch has two passes for each utterance. The states of all the passes lie
end to end in the rows of `alphas` and `betas`, which have a row for each frame. Threads take arcs, and add each arc's
share to the next row atomically. The rows hold raw sums: the rescaling and the leak are applied when they are read.

With a small denominator, one block of threads takes a pass through all its frames, in one launch for each direction.
A large denominator is cut into slices for many blocks. Blocks cannot wait for each other, so each frame is then a
launch in each direction.
"""

# ruff: noqa: ANN001, ANN202 (Triton reads a kernel's annotations as its own types)
# mypy: allow-untyped-defs
from contextlib import nullcontext

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from espresso_ext.acoustic.hmm.graphs import TINY, Hmm
from espresso_ext.acoustic.hmm.host import log_totals

BLOCK, WARPS = 2048, 16
MAX_UNSLICED_ARCS = 8 * BLOCK
"""Up to this size, one block is estimated to finish a frame sooner than a launch from Python would start it."""
_TINY = tl.constexpr(TINY)
_VARYING = ["num_passes", "num_states", "num_frames", "num_pdfs", "first_frame", "end_frame"]
"""These change with every batch. Triton must not compile a kernel for each of their values."""


def forward_backward(
    denominator: Hmm,
    numerators: list[Hmm],
    likelihoods: Tensor,
    lengths: list[int],
    max_unsliced_arcs: int = MAX_UNSLICED_ARCS,
) -> tuple[Tensor, Tensor]:
    likelihoods, (_, count, frames, pdfs) = likelihoods.contiguous(), likelihoods.shape
    passes, arcs, weights, start, final, leak, owner = (
        torch.from_numpy(array).to(likelihoods.device, non_blocking=True)
        for array in _pack(denominator, numerators, lengths)
    )
    longest, is_sliced = max(lengths), len(denominator.arcs) > max_unsliced_arcs
    alphas, betas = (likelihoods.new_zeros(longest + 1, len(start)) for _ in range(2))
    alpha_sums, beta_leaks = (likelihoods.new_zeros(longest + 1, 2 * count) for _ in range(2))
    alphas[0], posteriors = start, torch.zeros_like(likelihoods)

    def sum_by_pass(values: Tensor) -> Tensor:
        return values.new_zeros(2 * count).index_add_(0, owner, values)

    alpha_sums[0] = sum_by_pass(start)

    grid = (2 * count, triton.cdiv(len(denominator.arcs), BLOCK) if is_sliced else 1)
    spans = [(t, t + 1) for t in range(longest)] if is_sliced else [(0, longest)]
    shared = (passes, leak, alphas, alpha_sums, 2 * count, len(start))
    graphs = (arcs, weights, likelihoods, frames, pdfs)
    options = {"block": BLOCK, "num_warps": WARPS, "num_stages": 1}
    with torch.cuda.device(likelihoods.device) if likelihoods.is_cuda else nullcontext():
        for span in spans:
            _forward[grid](*shared, *graphs, *span, **options)
        # The backward direction starts after each pass's last frame, from the final weights of the reachable states.
        last_rows = passes[None, :, -1]
        rows, total = last_rows[:, owner], alpha_sums.gather(0, last_rows)[0, owner]
        alpha = (alphas.gather(0, rows)[0] + leak * total) / total.clamp_min(TINY)
        beta = torch.where(alpha > TINY, final, 0)
        ends = sum_by_pass(alpha * beta)
        beta /= ends.clamp_min(TINY)[owner]
        betas.scatter_(0, rows, beta[None])
        beta_leaks.scatter_(0, last_rows, sum_by_pass(leak * beta)[None])
        for span in reversed(spans):
            _backward[grid](*shared, *graphs, betas, beta_leaks, posteriors, *span, **options)
    return log_totals(alpha_sums.clamp_min(TINY), ends, last_rows[0]).view(2, count), posteriors


def _pack(denominator: Hmm, numerators: list[Hmm], lengths: list[int]) -> list[np.ndarray]:
    """All the graphs as a few arrays. The denominator's passes come first, and share one copy of its arcs."""
    distinct, graphs = [denominator, *numerators], [denominator] * len(numerators) + numerators
    arc_ends = np.cumsum([0, *(len(each.arcs) for each in distinct)])
    state_ends = np.cumsum([0, *(len(each.start) for each in graphs)])
    which = np.append(np.zeros(len(numerators), int), np.arange(len(numerators)) + 1)
    passes = np.stack([arc_ends[which], arc_ends[which + 1], state_ends[:-1], lengths + lengths], 1)
    return [
        passes.astype(np.int64),
        *(np.concatenate([getattr(each, name) for each in distinct]) for name in ("arcs", "weights")),
        *(np.concatenate([getattr(each, name) for each in graphs]) for name in ("start", "final", "leak")),
        np.repeat(np.arange(len(graphs)), np.diff(state_ends)),  # The pass that owns each state.
    ]


@triton.jit
def _this_pass(passes):
    """The pass's number, its first and end arcs, its first state, and its length in frames."""
    number = tl.program_id(0).to(tl.int64)
    row = passes + 4 * number
    return number, tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)


@triton.jit
def _load_sums(pointers, real):
    """Atomic additions happen in the L2 cache, so their results are read from there."""
    return tl.load(pointers, mask=real, other=0.0, cache_modifier=".cg")


@triton.jit
def _scale(alpha_sum):
    """What rescales a frame's alphas to a sum of 1, and their sum after that: 0 if no path is left."""
    total = tl.load(alpha_sum, cache_modifier=".cg")
    inverse = 1.0 / tl.maximum(total, tl.full((), _TINY, tl.float64))
    return inverse, total * inverse


@triton.jit
def _load_arcs(arcs, weights, likelihoods, index, real, first_state):
    """Each arc's source, target and pdf, and its weight times its pdf's likelihood."""
    source = first_state + tl.load(arcs + 3 * index, mask=real, other=0)
    target = first_state + tl.load(arcs + 3 * index + 1, mask=real, other=0)
    pdf = tl.load(arcs + 3 * index + 2, mask=real, other=0)
    score = tl.load(weights + index, mask=real, other=0.0) * tl.load(likelihoods + pdf, mask=real, other=0.0)
    return source, target, pdf, score


@triton.jit(do_not_specialize=_VARYING)
def _forward(
    passes, leak, alphas, alpha_sums, num_passes, num_states, arcs, weights, likelihoods, num_frames, num_pdfs,
    first_frame, end_frame, block: tl.constexpr,
):  # fmt: skip
    number, first_arc, end_arc, first_state, length = _this_pass(passes)
    for t in range(first_frame.to(tl.int64), tl.minimum(length, end_frame)):
        inverse, rescaled_sum = _scale(alpha_sums + t * num_passes + number)
        frame = likelihoods + (number * num_frames + t) * num_pdfs
        flows = tl.zeros((block,), tl.float64)
        for offset in range(first_arc + tl.program_id(1) * block, end_arc, tl.num_programs(1) * block):
            index = offset + tl.arange(0, block)
            real = index < end_arc
            source, target, pdf, score = _load_arcs(arcs, weights, frame, index, real, first_state)  # noqa: RUF059
            jump = tl.load(leak + source, mask=real, other=0.0)
            flow = score * (_load_sums(alphas + t * num_states + source, real) * inverse + jump * rescaled_sum)
            tl.atomic_add(alphas + (t + 1) * num_states + target, flow, mask=real, sem="relaxed")
            flows += flow
        tl.atomic_add(alpha_sums + (t + 1) * num_passes + number, tl.sum(flows), sem="relaxed")
        tl.debug_barrier()  # Despite its name, this is the ordinary barrier of a block's threads.


@triton.jit(do_not_specialize=_VARYING)
def _backward(
    passes, leak, alphas, alpha_sums, num_passes, num_states, arcs, weights, likelihoods, num_frames, num_pdfs,
    betas, beta_leaks, posteriors, first_frame, end_frame, block: tl.constexpr,
):  # fmt: skip
    number, first_arc, end_arc, first_state, length = _this_pass(passes)
    last_frame = tl.minimum(length, end_frame) - 1
    for step in range(0, last_frame + 1 - first_frame):
        t = last_frame - step
        inverse, rescaled_sum = _scale(alpha_sums + t * num_passes + number)
        next_inverse = _scale(alpha_sums + (t + 1) * num_passes + number)[0]
        next_leak = tl.load(beta_leaks + (t + 1) * num_passes + number, cache_modifier=".cg")
        frame = (number * num_frames + t) * num_pdfs
        leaks = tl.zeros((block,), tl.float64)
        for offset in range(first_arc + tl.program_id(1) * block, end_arc, tl.num_programs(1) * block):
            index = offset + tl.arange(0, block)
            real = index < end_arc
            source, target, pdf, score = _load_arcs(arcs, weights, likelihoods + frame, index, real, first_state)
            jump = tl.load(leak + source, mask=real, other=0.0)
            alpha = _load_sums(alphas + t * num_states + source, real) * inverse + jump * rescaled_sum
            beta = (_load_sums(betas + (t + 1) * num_states + target, real) + next_leak) * next_inverse
            # The beta of an unreachable state could overflow, so it is dropped.
            flow = tl.where(alpha > tl.full((), _TINY, tl.float64), score * beta, 0.0)
            tl.atomic_add(betas + t * num_states + source, flow, mask=real, sem="relaxed")
            tl.atomic_add(posteriors + frame + pdf, flow * alpha, mask=real, sem="relaxed")
            leaks += jump * flow
        tl.atomic_add(beta_leaks + t * num_passes + number, tl.sum(leaks), sem="relaxed")
        tl.debug_barrier()
