"""The criteria `subsampled_cross_entropy_with_accuracy` and `lattice_free_mmi`."""

import logging
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from fairseq import metrics
from fairseq.criterions import CRITERION_REGISTRY, FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.lfmmi import LfMmi, denominator
from espresso_ext.acoustic.model import LF_MMI
from espresso_ext.acoustic.networks.base import option, real_frames
from espresso_ext.acoustic.targets import NO_PATH
from espresso_ext.kaldi.fst import read_fst
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.spec import NO_TARGET
from espresso_ext.tasks.names import unless_taken

CROSS_ENTROPY = "subsampled_cross_entropy_with_accuracy"
_METRICS = [
    ("loss", "sample_size", math.log(2)),
    ("nll_loss", "nll_frames", math.log(2)),
    ("accuracy", "sample_size", 1),
    ("codebook_loss", "codes", math.log(2)),
]
logger = logging.getLogger(__name__)


Loss = tuple[Tensor, int, dict]
"""The sum, the count that it is to be divided by, and what to log."""


class Summed(FairseqCriterion):
    @classmethod
    def build_criterion(cls, cfg: Any, task: Any) -> "Summed":
        return cls(cfg, task)

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        with self.task.precision(model):
            logits = model(**sample["net_input"], augment=self.task.augment if model.training else None)
        return self.of_logits(model, sample, logits)

    def of_logits(self, model: Any, sample: dict[str, Any], logits: Tensor) -> Loss:
        lengths = model.encoder.output_lengths(sample["net_input"]["src_lengths"])
        if sample["is_chunk"]:
            logits = logits[:, self.task.chunking.kept(model.encoder)]
            lengths = torch.full_like(lengths, logits.shape[1])
        loss, size, log = self._loss(model, sample, logits.float(), lengths)
        counts = {name: sample[name] for name in ("ntokens", "nsentences")}
        return loss, size, log | counts | {"loss": loss.item(), "sample_size": size}

    @abstractmethod
    def _loss(self, model: Any, sample: dict[str, Any], logits: Tensor, lengths: Tensor) -> Loss:
        """Of the logits less any context."""

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict]) -> None:
        def total(key: str) -> float:
            """A numpy scalar here would make the checkpoint unloadable under weights_only."""
            return float(sum(log.get(key, 0) for log in logging_outputs))

        for name, frames, unit in _METRICS:
            if any(name in log for log in logging_outputs):
                metrics.log_scalar(name, total(name) / max(total(frames), 1) / unit, total(frames), round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@unless_taken(CRITERION_REGISTRY, register_criterion, CROSS_ENTROPY, dataclass=FairseqDataclass)
class FrameCrossEntropy(Summed):
    def _loss(self, model: Any, sample: dict[str, Any], logits: Tensor, lengths: Tensor) -> Loss:
        """A network that subsamples by r learns every rth label."""
        every = 1 if model.encoder.ends.ratio else model.encoder.stride
        rows = torch.arange(logits.shape[1], device=logits.device) * every
        labels = pad_sequence([each[rows.clamp_max(len(each) - 1)] for each in sample["target"]], batch_first=True)
        real = real_frames(lengths, logits)[..., 0] & (labels != NO_TARGET)
        scores, labels = logits[real].log_softmax(1), labels[real]
        loss = functional.nll_loss(scores, labels, reduction="sum")
        if model.training and self.task.updates_prior(model.num_updates + 1):
            model.posterior_sum += scores.detach().exp().sum(0).cpu()
        return loss, len(labels), {"accuracy": int((scores.argmax(1) == labels).sum())}


@dataclass
class LatticeFreeMmiConfig(FairseqDataclass):
    denominator_fst_path: str = option("", "Kaldi's den.fst")
    leaky_hmm_coefficient: float = option(1e-5, "the weight of a jump to any state of the denominator")
    xent_regularization_coefficient: float = option(0.0, "as in Espresso, this much more of the numerator")
    frame_xent_coefficient: float = option(0.0, "as in Kaldi, cross-entropy with the numerator's posteriors")
    output_l2_regularization_coefficient: float = option(0.0, "on the squares of the outputs")
    alignment_tolerance: int = option(2, "output frames by which a phone may stray, in numerators made with alignments")


@unless_taken(CRITERION_REGISTRY, register_criterion, LF_MMI, dataclass=LatticeFreeMmiConfig)
class LatticeFreeMmi(Summed):
    def __init__(self, cfg: LatticeFreeMmiConfig, task: Any) -> None:
        super().__init__(cfg, task)
        if not cfg.denominator_fst_path:
            raise EspressoError("lattice_free_mmi needs a denominator graph.", "Give --denominator-fst-path.")
        graph = denominator(read_fst(cfg.denominator_fst_path), task.ends().num_pdfs, cfg.leaky_hmm_coefficient)
        weights = (
            cfg.xent_regularization_coefficient,
            cfg.frame_xent_coefficient,
            cfg.output_l2_regularization_coefficient,
        )
        self.objective, self.reported = LfMmi(graph, *weights, cfg.alignment_tolerance), set[str]()

    def _loss(self, model: Any, sample: dict[str, Any], logits: Tensor, lengths: Tensor) -> Loss:
        losses, frames = self.objective(logits, lengths, sample["target"]), sample["ntokens"]
        for utterance in sorted({sample["utterances"][i] for i in losses.failed} - self.reported):
            logger.warning("%s %s", NO_PATH, utterance)
            self.reported.add(utterance)
        counted = frames - int(sample["net_input"]["src_lengths"][losses.failed].sum())
        return losses.total, frames, {"nll_loss": losses.mmi, "nll_frames": counted}
