"""Each criterion's `_with_distillation`: a middle layer also learns to predict a teacher's codebook indexes."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass

from espresso_ext.acoustic.distillation import CodebookLoss, at_student_rate, rows_for_each
from espresso_ext.acoustic.model import LF_MMI
from espresso_ext.acoustic.networks.base import option
from espresso_ext.acoustic.settings import CODEBOOK_LOSSES, TrainingSettings, middle_layer
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.spec import NO_TARGET
from espresso_ext.tasks.criteria import (
    CROSS_ENTROPY,
    FrameCrossEntropy,
    LatticeFreeMmi,
    LatticeFreeMmiConfig,
    Loss,
    Summed,
)

SUFFIX = "_with_distillation"
_BYTE = 256


@dataclass
class DistillationConfig(FairseqDataclass):
    distillation_layer: int = option(
        0, "the student's layer that predicts, from 1; four fifths of the way up by default"
    )
    codebook_loss: str = option(TrainingSettings.codebook_loss, " or ".join(CODEBOOK_LOSSES))
    codebook_loss_scale: float = option(
        TrainingSettings.codebook_loss_scale, "the weight of its sum over frames and codebooks"
    )


class _Distilling(Summed):
    """The predictor is the criterion's, so the trained model has none of it. Validation has the usual loss alone."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        teacher, shapes = task.train.teacher, task.model.encoder.shapes
        if teacher is None:
            raise EspressoError(
                "distillation needs tokens.", 'Name them as the training set\'s "teacher" in stores.json.'
            )
        self.layer, self.scale = cfg.distillation_layer or middle_layer(len(shapes)), cfg.codebook_loss_scale
        if not 1 <= self.layer <= len(shapes) or cfg.codebook_loss not in CODEBOOK_LOSSES:
            raise EspressoError(
                f"there is no {cfg.codebook_loss} loss on layer {self.layer}.",
                f"Give {' or '.join(CODEBOOK_LOSSES)}, and a layer from 1 to {len(shapes)}.",
            )
        (width, self.stride), codes = shapes[self.layer - 1], teacher.spec.codes
        self.pace = task.train.inputs.spec.frame_shift / teacher.spec.frame_shift
        self.size = codes.codebook_size if codes else _BYTE  # Cuts do not say, and icefall's indexes are bytes.
        books = teacher.width * rows_for_each(self.stride * self.pace)
        self.codebook_loss_net = CodebookLoss(width, books, self.size, cfg.codebook_loss == "joint")

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Loss:
        if not model.training:
            return super().forward(model, sample)
        with self.task.precision(model):
            logits, predictor = model(**sample["net_input"], augment=self.task.augment, tap=self.layer)
        loss, size, log = self.of_logits(model, sample, logits)
        frames, step = predictor.shape[1], self.stride * self.pace
        indexes = torch.stack(
            [at_student_rate(codes, frames, first * self.pace, step) for codes, first in sample["teacher"]]
        )
        starts = self.stride * torch.arange(frames, device=indexes.device)
        indexes[starts >= sample["net_input"]["src_lengths"][:, None]] = NO_TARGET
        if (largest := int(indexes.max())) >= self.size:
            raise EspressoError(
                f"the teacher has an index of {largest}.", f"Give indexes below {self.size}, or our own tokens."
            )
        with self.task.precision(model):
            extra = self.codebook_loss_net(predictor, indexes)
        total = loss + self.scale * extra
        return (
            total,
            size,
            log | {"loss": total.item(), "codebook_loss": extra.item(), "codes": int((indexes >= 0).sum())},
        )


@register_criterion(CROSS_ENTROPY + SUFFIX, dataclass=DistillationConfig)
class DistilledCrossEntropy(_Distilling, FrameCrossEntropy):
    pass


@dataclass
class DistilledMmiConfig(DistillationConfig, LatticeFreeMmiConfig):
    pass


@register_criterion(LF_MMI + SUFFIX, dataclass=DistilledMmiConfig)
class DistilledMmi(_Distilling, LatticeFreeMmi):
    pass
