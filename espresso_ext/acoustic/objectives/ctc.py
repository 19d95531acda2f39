"""Connectionist temporal classification (Graves et al., 2006) of the transcripts' letters."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.objectives.base import Loss, Objective
from espresso_ext.runtime.errors import EspressoError

if TYPE_CHECKING:
    from torch import Tensor


class Ctc(Objective):
    name = "ctc"
    title = "CTC"
    targets = "transcripts"

    acoustic_scale = 1.0
    lattice_beam = 5.0
    lattice_scale = 10
    max_lm_weight = 20

    def __init__(self, options: Any, num_pdfs: int, targets_path: Path) -> None:
        from espresso_ext.data.datadir import DataDir
        from espresso_ext.kaldi.ctc import NOISE, units_of

        super().__init__(options, num_pdfs, targets_path)
        self._pdfs = {unit: pdf for pdf, unit in enumerate(units_of(DataDir(targets_path).text().values()))}
        self._unknown = self._pdfs[NOISE]

    def loss(self, outputs: "Tensor", lengths: "Tensor", targets: list[tuple[str, ...]]) -> Loss:
        import torch

        rows, frames = [[self._pdfs.get(unit, self._unknown) for unit in each] for each in targets], lengths.tolist()
        pdfs = torch.tensor([pdf for row in rows for pdf in row], dtype=torch.long, device=outputs.device)
        log_posteriors, counts = outputs.log_softmax(2).transpose(0, 1), torch.tensor([len(row) for row in rows])
        total = torch.nn.functional.ctc_loss(log_posteriors, pdfs, lengths, counts, reduction="sum", zero_infinity=True)
        return Loss(total, failed=[number for number, row in enumerate(rows) if fewest_frames(row) > frames[number]])

    @classmethod
    def fairseq_flags(cls, options: Any) -> dict[str, object]:
        return {"clip_norm": 5}

    @classmethod
    def check_training(cls, chunking: Chunking, warps_time: bool) -> None:
        if chunking.chunk_width:
            raise EspressoError("a transcript covers a whole utterance.", f"Drop --chunk-width for {cls.name}.")


def fewest_frames(units: Sequence[object]) -> int:
    """Each unit takes a frame, and so does the blank between two equal ones."""
    return len(units) + sum(one == two for one, two in pairwise(units))
