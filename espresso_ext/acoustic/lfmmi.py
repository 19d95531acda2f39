"""The lattice-free MMI objective (Povey et al., 2016), with numerators as whole graphs (Hadian et al., 2018)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.backends import plain_ops
from espresso_ext.compute.threads import parallel_map
from espresso_ext.compute.torch_ops import Hmm
from espresso_ext.kaldi.fst import Fst
from espresso_ext.runtime.errors import EspressoError

_CPU = torch.device("cpu")
_MAX_OUTPUT, _FAILED_LOSS, _SETTLING_STEPS = 30, 10, 100


def numerator_graph(fst: Fst, num_pdfs: int) -> Hmm:
    """Labels are pdfs plus one."""
    labels = fst.labels
    if len(labels) and not 1 <= labels.min() <= labels.max() <= num_pdfs:
        raise EspressoError(
            f"{fst.name} has labels from {labels.min()} to {labels.max()}, but the model has {num_pdfs} pdfs.",
            "Give graphs of the model's own tree, whose labels are pdfs plus one, with no epsilons.",
        )
    arcs = torch.tensor(np.stack([fst.sources, fst.targets, labels - 1], 1), dtype=torch.int32)
    weights, final = (torch.tensor(costs, dtype=torch.float64).neg().exp() for costs in (fst.costs, fst.final_costs))
    start = (torch.arange(len(final)) == fst.start).double()
    return Hmm(arcs, weights, start, final, torch.zeros_like(start))


def denominator_graph(fst: Fst, num_pdfs: int, leak: float) -> Hmm:
    """It may start and end anywhere. It starts, and leaks to, where its first hundred steps spend their time."""
    hmm = numerator_graph(fst, num_pdfs)
    if not len(hmm.arcs):
        raise EspressoError(f"{fst.name} is empty.", "Give the den.fst that chain-make-den-fst wrote.")
    sources, targets, _ = hmm.arcs.long().T
    steps = hmm.weights / hmm.final.index_add(0, sources, hmm.weights)[sources]
    state, mean = hmm.start, torch.zeros_like(hmm.start)
    for _ in range(_SETTLING_STEPS):
        mean += state / _SETTLING_STEPS
        state = torch.zeros_like(state).index_add_(0, targets, state[sources] * steps)
        state /= state.sum().clamp_min(1e-300)
    return Hmm(hmm.arcs, hmm.weights, mean, torch.ones_like(mean), leak * mean)


@dataclass(frozen=True)
class Numerator:
    """Not a tuple, so that fairseq leaves its tensors on the CPU and in float64."""

    graph: Hmm
    alignment: Tensor | None = None
    """[T, 1] pdfs."""

    def allowed(self, frames: int, pdfs: int, tolerance: int) -> Tensor:
        """[frames, pdfs], true for those that the alignment has within `tolerance` frames."""
        if self.alignment is None:
            return torch.ones(frames, pdfs, dtype=torch.bool)
        near = (torch.arange(frames)[:, None] + torch.arange(-tolerance, tolerance + 1)).clamp(
            0, len(self.alignment) - 1
        )
        return torch.zeros(frames, pdfs, dtype=torch.bool).scatter_(1, self.alignment[near, 0], True)


class Losses(NamedTuple):
    total: Tensor
    mmi: float
    """The denominator's log-likelihood less the numerator's, for the utterances that did not fail."""
    failed: list[int]
    """The utterances for whose frames the numerator has no path. Each costs a constant, and teaches nothing."""


@dataclass(frozen=True)
class MmiLoss:
    denominator: Hmm
    numerator_weight: float = 0.0
    """Espresso's cross-entropy term: this much more of the numerator."""
    frame_weight: float = 0.0
    """Kaldi's: the cross-entropy of the outputs' softmax with the numerator's posteriors."""
    l2: float = 0.0
    tolerance: int = 2
    """Output frames by which a phone may stray from its alignment, where there is one."""

    def __call__(self, outputs: Tensor, lengths: Tensor, transcripts: list[Numerator]) -> Losses:
        """Summed over the real frames of [B, T, pdfs] outputs."""
        outputs, lengths = outputs.float(), lengths.cpu()
        clamped = outputs.clamp(-_MAX_OUTPUT, _MAX_OUTPUT)
        (den, den_posteriors), (num, num_posteriors) = self._sums(clamped.detach().double().exp(), lengths, transcripts)
        good = (den - num + (den_posteriors - num_posteriors).sum((1, 2))).isfinite()
        real = (torch.arange(outputs.shape[1]) < lengths[:, None]).to(outputs.device)
        targets, rivals = (each[good].float() for each in (num_posteriors, den_posteriors))

        mmi, constant = float((den - num)[good].sum()), _FAILED_LOSS * int(lengths[~good.cpu()].sum())
        # A log-likelihood's gradient is its posteriors, so this linear term has the gradient of the loss.
        linear = (clamped[good] * (rivals - (1 + self.numerator_weight) * targets)).sum()
        total = mmi + constant - self.numerator_weight * float(num[good].sum()) + (linear - linear.detach())
        if self.frame_weight:
            total = total - self.frame_weight * (outputs[good].log_softmax(2) * targets).sum()
        return Losses(total + self.l2 / 2 * outputs[real].square().sum(), mmi, (~good).nonzero()[:, 0].tolist())

    def _sums(self, likelihoods: Tensor, lengths: Tensor, transcripts: list[Numerator]) -> list[tuple[Tensor, Tensor]]:
        """The denominator takes several utterances at once, on their device. The small numerators stay on the CPU."""
        device, on_cpu = likelihoods.device, likelihoods.cpu()
        ops, cpu_ops = plain_ops(device), plain_ops(_CPU)
        size, shared = ops.hmm_batch, Hmm(*(each.to(device) for each in self.denominator))
        tasks = [(ops, shared, *part) for part in zip(likelihoods.split(size), lengths.split(size), strict=True)]
        count = len(tasks)
        for said, own, length in zip(transcripts, on_cpu.split(1), lengths.split(1), strict=True):
            tasks.append((cpu_ops, said.graph, own * said.allowed(own.shape[1], own.shape[2], self.tolerance), length))
        found = list(parallel_map(lambda task: task[0].forward_backward(*task[1:]), tasks, _CPU))
        parts = (zip(*each, strict=True) for each in (found[:count], found[count:]))
        return [(torch.cat(totals).to(device), torch.cat(posteriors).to(device)) for totals, posteriors in parts]
