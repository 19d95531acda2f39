"""Predicting a teacher's codebook indexes from a student's hidden layer (Guo et al., 2023)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from espresso_ext.stores.spec import NO_TARGET


class CodebookLoss(nn.Module):
    """The summed cross-entropy of each codebook's index. The weights have icefall's names and shapes.

    In the joint form, a codebook's prediction also sees the true indexes of the earlier codebooks.
    """

    def __init__(self, width: int, num_codebooks: int, codebook_size: int, is_joint: bool, hidden: int = 512) -> None:
        super().__init__()
        self.is_joint, books = is_joint, (num_codebooks, codebook_size)
        self.linear2b_weight = nn.Parameter(torch.randn(*books, width) / width**0.5)
        self.linear2_bias = nn.Parameter(torch.zeros(books))
        if is_joint:
            self.linear1 = nn.Linear(width, hidden)
            self.codebook_embedding = nn.Embedding((num_codebooks - 1) * codebook_size, hidden)
            self.linear2_weight = nn.Parameter(torch.randn(*books, hidden) / hidden**0.5)
            nn.init.normal_(self.codebook_embedding.weight, std=hidden**-0.5)

    def forward(self, predictor: Tensor, indexes: Tensor) -> Tensor:
        """The loss of [..., width] hidden frames against [..., codebooks] indexes. NO_TARGET is skipped."""
        wanted = (indexes != NO_TARGET).any(-1)
        predictor, indexes, (books, size) = predictor[wanted], indexes[wanted], self.linear2_bias.shape
        logits = functional.linear(predictor, self.linear2b_weight.flatten(0, 1), self.linear2_bias.flatten())
        if self.is_joint:
            rows = indexes[:, :-1].clamp_min(0) + size * torch.arange(books - 1, device=indexes.device)
            earlier = functional.pad(self.codebook_embedding(rows), (0, 0, 1, 0)).cumsum(1)
            hidden = self.linear1(predictor)[:, None] + 0.5 * (earlier.shape[2] / books) ** 0.5 * earlier
            logits = logits + torch.einsum("tnh,nkh->tnk", hidden.relu(), self.linear2_weight).flatten(1)
        return functional.cross_entropy(logits.view(-1, size).float(), indexes.flatten(), reduction="sum")


def teacher_frames_per_target(step: float) -> int:
    """The number of teacher frames in one target, when a student frame lasts `step` teacher frames."""
    return math.ceil(step - 1e-6)


def at_student_rate(codes: Tensor, frames: int, start: float, step: float) -> Tensor:
    """The teacher's [T, C] codes as [frames, C * teacher_frames_per_target(step)].

    The student's frame t begins at the teacher's frame `start + t * step`. A student with longer frames predicts
    consecutive teacher frames as extra codebooks. One with shorter frames predicts each teacher frame several times.
    """
    firsts = (start + step * torch.arange(frames, dtype=torch.float64) + 1e-6).floor().long()
    rows = (firsts[:, None] + torch.arange(teacher_frames_per_target(step))).to(codes.device)
    padded = functional.pad(codes, (0, 0, 0, 1), value=NO_TARGET)
    return padded[torch.where((rows >= 0) & (rows < len(codes)), rows, -1)].flatten(1)
