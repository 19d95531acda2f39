"""What training, decoding and scoring need to know about an objective."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from torch import Tensor

    from espresso_ext.acoustic.chunks import Chunking

Targets = Literal["alignments", "numerators", "transcripts"]


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class Loss:
    total: "Tensor"
    """The sum over the batch. The trainer divides it by the number of frames."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Other sums over the batch, to log per frame. Those whose names end in `loss` are in nats."""
    failed: Sequence[int] = ()
    """The rows of the batch whose targets do not fit their frames. They get a warning, and `metrics` omits them."""


class Objective(ABC):
    """The class attributes describe the objective and its models. An instance computes the loss during training."""

    name: ClassVar[str]
    """The value of --criterion. It is stored in the model file."""
    title: ClassVar[str]
    """Its name in messages."""
    targets: ClassVar[Targets]
    """What it learns from. This also sets the frame rate of the network's outputs.

    "alignments" are a pdf for every 10 ms, and the model is decoded with the GMM's graph. "numerators" are a graph for
    every utterance, at the rate of make_chain.py's tree, and the model is decoded with that tree's graph.
    "transcripts" are a data dir's, and the model is decoded with make_ctc_graph.py's graph.
    """
    gives_posteriors: ClassVar[bool] = True
    """If true, the decoder gets the outputs' log softmax minus any log prior. If false, it gets the raw outputs."""

    acoustic_scale: ClassVar[float] = 0.25
    """The default of decode.py."""
    lattice_beam: ClassVar[float] = 6.0
    """The default of decode.py."""
    lattice_scale: ClassVar[float] = 1
    """Multiplies the acoustic scores in the lattices, so that whole numbers are fine enough as LM weights."""
    max_lm_weight: ClassVar[int] = 12
    """The default of score.py."""

    Options: ClassVar[type] = NoOptions
    """A dataclass of `option` fields. Each becomes a flag of train_am.py and of fairseq-train."""
    FairseqOptions: ClassVar[type | None] = None
    """Takes the place of `Options` in fairseq-train, if the flags must differ there. See `fairseq_flags`."""

    def __init__(self, options: Any, num_pdfs: int, targets_path: Path) -> None:
        """`options` has the values of fairseq-train's flags as attributes. `targets_path` is the training set's."""
        self.options = options

    @abstractmethod
    def loss(self, outputs: "Tensor", lengths: "Tensor", targets: Any) -> Loss:
        """The loss of float32 [B, T, pdfs] outputs, of which the first `lengths` frames in each row are real.

        Alignments come as a [B, T] tensor of pdfs that is negative on the padding. Numerators come as a list of
        `lfmmi.Numerator`, and transcripts as a list of tuples of letters.
        """

    @classmethod
    def fairseq_flags(cls, options: Any) -> dict[str, object]:
        """The flags that train_am.py passes to fairseq-train, given the `Options` of its own command line."""
        return asdict(options)

    @classmethod  # noqa: B027
    def check_training(cls, chunking: "Chunking", warps_time: bool) -> None:
        """Refuse chunks or SpecAugment's time warping, if the targets would no longer fit the inputs."""
