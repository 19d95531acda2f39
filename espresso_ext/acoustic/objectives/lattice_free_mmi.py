"""Lattice-free MMI, the objective of Kaldi's chain models. acoustic/lfmmi.py has the arithmetic."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.objectives.base import Loss, Objective
from espresso_ext.acoustic.options import option
from espresso_ext.runtime.errors import EspressoError

if TYPE_CHECKING:
    from torch import Tensor

_XENT = "the weight of the outputs' cross-entropy with the numerator's posteriors, as in Kaldi"
_L2 = "the weight of the outputs' squares"


@dataclass(frozen=True)
class MmiOptions:
    xent: float = option(0.1, _XENT)
    l2: float = option(5e-5, _L2)


@dataclass(frozen=True)
class FairseqMmiOptions:
    """These have Espresso's names and defaults, where Espresso has the flag."""

    denominator_fst_path: str = option("", "Kaldi's den.fst; by default, the one in make_numerators.py's output")
    leaky_hmm_coefficient: float = option(1e-5, "the weight of a jump to any state of the denominator")
    xent_regularization_coefficient: float = option(0.0, "extra weight on the numerator, as in Espresso")
    frame_xent_coefficient: float = option(MmiOptions.xent, _XENT)
    output_l2_regularization_coefficient: float = option(0.0, _L2)
    alignment_tolerance: int = option(2, "output frames by which a phone may move, in numerators made with alignments")


class LatticeFreeMmi(Objective):
    name = "lattice_free_mmi"
    title = "LF-MMI"
    targets = "numerators"
    gives_posteriors = False

    acoustic_scale = 1.0
    lattice_beam = 8.0
    lattice_scale = 10
    max_lm_weight = 20

    Options = MmiOptions
    FairseqOptions = FairseqMmiOptions

    def __init__(self, options: Any, num_pdfs: int, targets_path: Path) -> None:
        from espresso_ext.acoustic.hmm.graphs import denominator_graph
        from espresso_ext.acoustic.lfmmi import MmiLoss
        from espresso_ext.kaldi.fst import read_fst

        super().__init__(options, num_pdfs, targets_path)
        if not options.denominator_fst_path and not targets_path.is_dir():
            raise EspressoError(f"{self.name} needs a denominator graph.", "Give --denominator-fst-path.")
        fst = read_fst(options.denominator_fst_path or str(targets_path / "den.fst"))
        self._mmi = MmiLoss(
            denominator_graph(fst, num_pdfs, options.leaky_hmm_coefficient),
            numerator_weight=options.xent_regularization_coefficient,
            frame_weight=options.frame_xent_coefficient,
            l2=options.output_l2_regularization_coefficient,
            tolerance=options.alignment_tolerance,
        )

    def loss(self, outputs: "Tensor", lengths: "Tensor", targets: Any) -> Loss:
        total, mmi, failed = self._mmi(outputs, lengths, targets)
        return Loss(total, {"nll_loss": mmi}, failed)

    @classmethod
    def fairseq_flags(cls, options: MmiOptions) -> dict[str, object]:
        return {
            "leaky_hmm_coefficient": 0.1,
            "frame_xent_coefficient": options.xent,
            "output_l2_regularization_coefficient": options.l2,
            "best_checkpoint_metric": "nll_loss",
            "clip_norm": 5,
        }

    @classmethod
    def check_training(cls, chunking: Chunking, warps_time: bool) -> None:
        if chunking.chunk_width:
            raise EspressoError("a numerator graph covers a whole utterance.", f"Drop --chunk-width for {cls.name}.")
