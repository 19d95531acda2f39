"""The lattice-free MMI loss (Povey et al., 2016), with numerators as whole graphs (Hadian et al., 2018)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espresso_ext.acoustic.hmm import forward_backward
from espresso_ext.acoustic.hmm.graphs import Hmm
from espresso_ext.acoustic.networks.base import real_frames

_MAX_OUTPUT = 30
_FAILED_LOSS = 10
"""The loss of each frame of an utterance whose numerator has no path."""


@dataclass(frozen=True)
class Numerator:
    """One utterance's target."""

    graph: Hmm
    alignment: np.ndarray | None = None
    """A pdf for each output frame. If it is given, the graph's paths must stay close to it."""


class Losses(NamedTuple):
    total: Tensor
    mmi: float
    """The denominator's log-likelihood minus the numerator's, over the utterances that did not fail."""
    failed: list[int]
    """The utterances whose numerators have no path that fits their frames. They add a constant to the MMI loss."""


@dataclass(frozen=True)
class MmiLoss:
    denominator: Hmm
    numerator_weight: float = 0.0
    """Espresso's regulariser: extra weight on the numerator."""
    frame_weight: float = 0.0
    """Kaldi's regulariser: the weight of the cross-entropy between the numerator's posteriors and the outputs."""
    l2: float = 0.0
    tolerance: int = 2
    """The number of output frames by which a phone may move from its place in the alignment."""

    def __call__(self, outputs: Tensor, lengths: Tensor, numerators: list[Numerator]) -> Losses:
        """The losses of [B, T, pdfs] outputs, summed over their real frames. No step loops over the utterances."""
        outputs, frames = outputs.float(), lengths.tolist()
        clamped = outputs.clamp(-_MAX_OUTPUT, _MAX_OUTPUT)
        likelihoods = clamped.detach().double().exp()
        likelihoods = torch.stack([likelihoods, likelihoods * self._allowed_pdfs(numerators, outputs)])
        totals, posteriors = forward_backward(
            self.denominator, [each.graph for each in numerators], likelihoods, frames
        )
        posteriors = posteriors.float()

        summary = torch.cat([totals, posteriors.sum((2, 3))]).cpu().numpy()
        fits = np.isfinite(summary).all(0)
        if failed := np.flatnonzero(~fits).tolist():
            posteriors[:, failed] = 0
        denominator_total, numerator_total = summary[:2, fits].sum(1).tolist()
        denominator_posteriors, numerator_posteriors = posteriors
        mmi = denominator_total - numerator_total
        value = mmi - self.numerator_weight * numerator_total + _FAILED_LOSS * sum(frames[row] for row in failed)

        # The gradient of a log-likelihood is its posteriors, so this linear term has the gradient of the loss.
        linear = (clamped * denominator_posteriors.sub(numerator_posteriors, alpha=1 + self.numerator_weight)).sum()
        total = linear - linear.detach() + value
        if self.frame_weight:
            total = total - self.frame_weight * (outputs.log_softmax(2) * numerator_posteriors).sum()
        if self.l2:
            total = total + self.l2 / 2 * (outputs.square() * real_frames(lengths, outputs)).sum()
        return Losses(total, mmi, failed)

    def _allowed_pdfs(self, numerators: list[Numerator], outputs: Tensor) -> Tensor:
        """A [B, T, pdfs] mask of the pdfs that the alignment has within `tolerance` frames. No alignment allows all."""
        _, frames, pdfs = outputs.shape
        reach = min(self.tolerance, frames)
        near = np.arange(frames)[:, None] + np.arange(-reach, reach + 1)
        nearby = np.stack(
            [0 * near if x.alignment is None else x.alignment.take(near, mode="clip") for x in numerators]
        )
        unaligned = np.array([each.alignment is None for each in numerators])
        index, allowed = (
            torch.from_numpy(array).to(outputs.device, non_blocking=True)
            for array in (nearby.astype(np.int64), unaligned)
        )
        return allowed[:, None, None].repeat(1, frames, pdfs).scatter_(2, index, True)
