"""The extra loss of the `_with_distillation` criteria: a middle layer learns to predict a teacher's tokens."""

from typing import Any

import torch
from torch import Tensor

from espresso_ext.acoustic.distillation import CodebookLoss, at_student_rate, teacher_frames_per_target
from espresso_ext.acoustic.networks import Network
from espresso_ext.acoustic.options import CODEBOOK_LOSSES, DistillationOptions, default_distillation_layer
from espresso_ext.acoustic.targets import Supervised
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.spec import NO_TARGET

_DEFAULT_CODEBOOK_SIZE = 256
"""Cuts do not record their codebook size, and icefall's indexes are bytes."""


class Distillation:
    def __init__(self, options: DistillationOptions, data: Supervised, student: Network) -> None:
        teacher, num_layers = data.teacher, len(student.shapes)
        if teacher is None:
            raise EspressoError(
                "distillation needs a teacher's tokens.", 'Name them as the training set\'s "teacher" in stores.json.'
            )
        self.layer = options.distillation_layer or default_distillation_layer(num_layers)
        self.scale = options.codebook_loss_scale
        if not 1 <= self.layer <= num_layers or options.codebook_loss not in CODEBOOK_LOSSES:
            raise EspressoError(
                f"there is no {options.codebook_loss} loss on layer {self.layer}.",
                f"Give {' or '.join(CODEBOOK_LOSSES)}, and a layer from 1 to {num_layers}.",
            )
        (width, self._stride), codes = student.shapes[self.layer - 1], teacher.spec.codes
        self._rate_ratio = data.inputs.spec.frame_shift / teacher.spec.frame_shift
        """The number of the teacher's frames in one input frame."""
        self._codebook_size = codes.codebook_size if codes else _DEFAULT_CODEBOOK_SIZE
        num_codebooks = teacher.width * teacher_frames_per_target(self._stride * self._rate_ratio)
        self.predictor = CodebookLoss(width, num_codebooks, self._codebook_size, options.codebook_loss == "joint")

    def loss(self, hidden: Tensor, sample: dict[str, Any]) -> tuple[Tensor, int]:
        """The summed loss of the layer's [B, T, width] output, and the number of indexes that it predicted."""
        frames, step = hidden.shape[1], self._stride * self._rate_ratio
        indexes = torch.stack(
            [at_student_rate(codes, frames, first * self._rate_ratio, step) for codes, first in sample["teacher"]]
        )
        starts = self._stride * torch.arange(frames, device=indexes.device)
        indexes[starts >= sample["net_input"]["src_lengths"][:, None]] = NO_TARGET
        if (largest := int(indexes.max())) >= self._codebook_size:
            raise EspressoError(
                f"the teacher has an index of {largest}.",
                f"Give indexes below {self._codebook_size}, or a store that records its codebook size: "
                "stage 5's, or one from utils/convert_store.py --to store --codebook-size.",
            )
        return self.predictor(hidden, indexes), int((indexes >= 0).sum())
