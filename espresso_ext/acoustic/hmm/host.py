"""The forward-backward algorithm on a processor: with kernels/hmm.c, or in torch where that cannot be built."""

import ctypes
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.acoustic.hmm.graphs import TINY, Hmm
from espresso_ext.compute import kernels
from espresso_ext.compute.threads import parallel_map

_WIDE = 8
"""The number of utterances that hmm.c takes at once, if they share a graph."""


def forward_backward(
    denominator: Hmm, numerators: list[Hmm], likelihoods: Tensor, lengths: list[int]
) -> tuple[Tensor, Tensor]:
    """The cores share the work: the denominator with eight utterances at a time, and each numerator alone."""
    library = kernels.load("fp32", kernels.target_cpu())
    run, width = (partial(_with_kernel, library), _WIDE) if library else (_with_torch, len(lengths))
    frames, (for_denominator, for_numerators) = torch.tensor(lengths), likelihoods.cpu()
    tasks = [(denominator, *part) for part in zip(for_denominator.split(width), frames.split(width), strict=True)]
    tasks += zip(numerators, for_numerators.split(1), frames.split(1), strict=True)
    results = parallel_map(lambda task: run(*task), tasks, torch.device("cpu"))
    totals, posteriors = (torch.cat(each).to(likelihoods.device) for each in zip(*results, strict=True))
    return totals.view(2, -1), posteriors.view(likelihoods.shape)


def _with_kernel(library: ctypes.CDLL, hmm: Hmm, likelihoods: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    count, frames, pdfs = likelihoods.shape
    width, longest, states = 1 if count == 1 else _WIDE, int(lengths.max()), len(hmm.start)
    inputs = functional.pad(likelihoods[:, :longest].permute(1, 2, 0), (0, width - count), value=1).contiguous()
    lengths, posteriors = functional.pad(lengths, (0, width - count)), inputs.new_zeros(frames, pdfs, width)
    alphas, scales, ends = (inputs.new_empty(rows, width) for rows in ((longest + 3) * states, longest + 1, 1))
    graph = (array.ctypes.data for array in hmm)
    buffers = (tensor.data_ptr() for tensor in (lengths, inputs, alphas, scales, ends, posteriors))
    library.forward_backward(states, len(hmm.arcs), *graph, width, longest, pdfs, *buffers)
    return log_totals(scales, ends[0], lengths)[:count], posteriors.permute(2, 0, 1)[:count]


def _with_torch(hmm: Hmm, likelihoods: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The same steps as hmm.c. The last index of every tensor is the utterance."""
    likelihoods = likelihoods.permute(1, 2, 0).contiguous()
    sources, targets, pdfs = torch.tensor(hmm.arcs).T
    weights, start, final, leak = (torch.tensor(array)[:, None] for array in hmm[1:])
    alphas, scales, alpha = [], [], start.repeat(1, len(lengths))
    for t in range(len(likelihoods) + 1):
        alpha = alpha + leak * alpha.sum(0)
        scales.append(alpha.sum(0).clamp_min(TINY))
        alphas.append(alpha / scales[t])
        if t < len(likelihoods):
            alpha = torch.zeros_like(alpha).index_add_(0, targets, alphas[t][sources] * weights * likelihoods[t][pdfs])
    ends = torch.stack([(final * each).sum(0) for each in alphas]).gather(0, lengths[None])[0]
    beta, posteriors = torch.zeros_like(alpha), torch.zeros_like(likelihoods)
    for t in range(len(likelihoods), 0, -1):
        # The beta of an unreachable state could overflow, so it is dropped.
        beta = torch.where(alphas[t] > TINY, beta + final * torch.where(lengths == t, 1 / ends, 0), 0)
        flow = weights * likelihoods[t - 1][pdfs] * ((beta + (leak * beta).sum(0)) / scales[t])[targets]
        posteriors[t - 1].index_add_(0, pdfs, flow * alphas[t - 1][sources])
        beta = torch.zeros_like(beta).index_add_(0, sources, flow)
    return log_totals(torch.stack(scales), ends, lengths), posteriors.permute(2, 0, 1)


def log_totals(scales: Tensor, ends: Tensor, lengths: Tensor) -> Tensor:
    """Undo the rescaling of the frames, [T + 1, B], up to each utterance's end."""
    return scales.log().cumsum(0).gather(0, lengths[None])[0] + ends.log()
