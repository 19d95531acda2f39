"""A fairseq criterion for each of our objectives."""

import logging
import math
from dataclasses import field, fields, make_dataclass
from typing import Any, ClassVar

import torch
from fairseq import metrics
from fairseq.criterions import CRITERION_REGISTRY, FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.networks.base import real_frames
from espresso_ext.acoustic.objectives import OBJECTIVES, CrossEntropy, LatticeFreeMmi, Objective
from espresso_ext.acoustic.options import DistillationOptions
from espresso_ext.acoustic.targets import NO_PATH
from espresso_ext.stores.spec import NO_TARGET
from espresso_ext.tasks.distillation import Distillation
from espresso_ext.tasks.names import unless_taken

logger = logging.getLogger(__name__)

DISTILLED = "_with_distillation"
_ESPRESSO_NAMES = {CrossEntropy: "subsampled_cross_entropy_with_accuracy", LatticeFreeMmi: "lattice_free_mmi"}
CRITERION_NAMES = {
    name: _ESPRESSO_NAMES.get(objective) or (f"hybrid_{name}" if name in CRITERION_REGISTRY else name)
    for name, objective in OBJECTIVES.items()
}
"""Each objective's name in fairseq. It gets a prefix if fairseq has a criterion of its own by that name."""
_COUNTS = ("ntokens", "nsentences", "sample_size", "fitting_frames", "codes")
_DIVISORS = {"loss": "sample_size", "codebook_loss": "codes"}
"""The count that each logged sum is divided by. The objective's own metrics are divided by `fitting_frames`."""

Step = tuple[Tensor, int, dict[str, Any]]
"""What fairseq expects of a criterion: the summed loss, the count to divide it by, and the sums to log."""


def objective_of(criterion: str) -> type[Objective]:
    """The objective behind a --criterion. Criteria from elsewhere, such as fairseq's default, get frame labels."""
    objectives = {fairseq_name: OBJECTIVES[name] for name, fairseq_name in CRITERION_NAMES.items()}
    return objectives.get(criterion.removesuffix(DISTILLED), CrossEntropy)


class HybridCriterion(FairseqCriterion):
    """Runs the model, and hands its outputs and their targets to the task's objective."""

    distills: ClassVar[bool]

    @classmethod
    def build_criterion(cls, cfg: Any, task: Any) -> "HybridCriterion":
        return cls(cfg, task)

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        self.objective: Objective = task.objective(cfg, task.train.num_pdfs, task.train.targets_path)
        self._reported: set[str] = set()
        if self.distills:
            self._distillation = Distillation(cfg, task.train, task.model.encoder)
            # As the criterion's module, the predictor is trained and checkpointed but is no part of the model.
            self.codebook_loss_net = self._distillation.predictor

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Step:
        """Validation has neither augmentation nor the distillation loss."""
        tap = self._distillation.layer if self.distills and model.training else 0
        with self.task.precision(model):
            outputs = model(**sample["net_input"], augment=self.task.augment if model.training else None, tap=tap)
        total, frames, log = self._objective_loss(model, sample, outputs[0] if tap else outputs)
        if tap:
            with self.task.precision(model):
                codebook_loss, codes = self._distillation.loss(outputs[1], sample)
            total = total + self._distillation.scale * codebook_loss
            log |= {"codebook_loss": codebook_loss.item(), "codes": codes}
        counts = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"], "sample_size": frames}
        return total, frames, {"loss": total.item()} | log | counts

    def _objective_loss(self, model: Any, sample: dict[str, Any], outputs: Tensor) -> Step:
        input_lengths = sample["net_input"]["src_lengths"]
        outputs, lengths = outputs.float(), model.encoder.output_lengths(input_lengths)
        if sample["is_chunk"]:
            outputs = outputs[:, self.task.chunking.output_rows(model.encoder)]
            lengths = torch.full_like(lengths, outputs.shape[1])
        # As in Espresso, a loss on frame labels is averaged over the labels, and any other over the input frames.
        targets, counts = sample["target"], input_lengths
        if isinstance(targets[0], Tensor):
            targets = _padded_labels(targets, model.encoder, outputs, lengths)
            counts = (targets != NO_TARGET).sum(1)
            if model.training and self.task.updates_prior(model.num_updates + 1):
                model.posterior_sum += outputs.detach()[targets != NO_TARGET].softmax(1).sum(0).cpu()
        loss, frames = self.objective.loss(outputs, lengths, targets), counts.tolist()
        for utterance in sorted({sample["utterances"][row] for row in loss.failed} - self._reported):
            logger.warning("%s %s", NO_PATH, utterance)
            self._reported.add(utterance)
        fitting = sum(frames) - sum(frames[row] for row in loss.failed)
        return loss.total, sum(frames), {**loss.metrics, "fitting_frames": fitting}

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict]) -> None:
        """fairseq logs losses in bits."""

        def total(key: str) -> float:
            # A numpy scalar here would make the checkpoint unloadable under weights_only.
            return float(sum(log.get(key, 0) for log in logging_outputs))

        for name in dict.fromkeys(name for log in logging_outputs for name in log if name not in _COUNTS):
            count, unit = total(_DIVISORS.get(name, "fitting_frames")), math.log(2) if name.endswith("loss") else 1
            metrics.log_scalar(name, total(name) / max(count, 1) / unit, count, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _padded_labels(labels: list[Tensor], network: Any, outputs: Tensor, lengths: Tensor) -> Tensor:
    """[B, T] pdfs, with NO_TARGET on the padding. A network that subsamples by r learns every rth label."""
    every = 1 if network.ends.ratio else network.stride
    rows = torch.arange(outputs.shape[1], device=outputs.device) * every
    padded = pad_sequence([each[rows.clamp_max(len(each) - 1)] for each in labels], batch_first=True)
    return torch.where(real_frames(lengths, outputs)[..., 0], padded, NO_TARGET)


def _register(name: str, option_classes: list[type], distills: bool) -> None:
    """fairseq wants a class of its own for each name, and a FairseqDataclass of its flags."""
    flags = [
        (each.name, type(each.default), field(default=each.default, metadata=dict(each.metadata)))
        for options in option_classes
        for each in fields(options)
    ]
    config = make_dataclass(f"{name}_config", flags, bases=(FairseqDataclass,))
    criterion = type(f"{name}_criterion", (HybridCriterion,), {"distills": distills})
    unless_taken(CRITERION_REGISTRY, register_criterion, name, dataclass=config)(criterion)


for _name, _objective in OBJECTIVES.items():
    _options = _objective.FairseqOptions or _objective.Options
    _register(CRITERION_NAMES[_name], [_options], distills=False)
    _register(CRITERION_NAMES[_name] + DISTILLED, [_options, DistillationOptions], distills=True)
