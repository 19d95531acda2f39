"""The settings of train_am.py and adapt_encoder.py. This module imports only the standard library."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from espresso_ext.acoustic.augment import SpecAugment
from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.objectives import OBJECTIVES, CrossEntropy, Objective
from espresso_ext.acoustic.options import DistillationOptions
from espresso_ext.runtime.errors import EspressoError

DEFAULT_SIZES = {"tdnn": (192, 3), "lstm": (128, 2), "transformer": (128, 3)}
"""Each network's width and number of layers. They suit about an hour of speech."""
_MIN_FRAMES_IN_PART = 100
_ATTENTION_HEADS = 4


@dataclass(frozen=True)
class TrainingSettings:
    hidden_size: int
    num_layers: int
    dropout: float
    mask_prob: float
    epochs: int
    lr: float
    max_tokens: int
    seed: int
    am: str = "tdnn"
    criterion: str = CrossEntropy.name
    objective_options: dict[str, Any] = field(default_factory=dict)
    """The objective's own options that are not at their defaults."""
    subsampling: int = 1
    frame_shift: float | None = None
    codebook_size: int | None = None
    """These two describe another tool's inputs."""
    cmvn: bool = False
    specaugment_config: str | None = None
    chunk_width: int | None = None
    chunk_left_context: int = 0
    chunk_right_context: int = 0
    label_delay: int = 0
    distillation_layer: int | None = None
    """None if there is no teacher."""
    codebook_loss: str = DistillationOptions.codebook_loss
    codebook_loss_scale: float = DistillationOptions.codebook_loss_scale
    autocast: bool = False
    num_workers: int = 0
    num_processes: int = 1
    """The number on each node."""
    num_nodes: int = 1
    update_freq: int = 1

    def __post_init__(self) -> None:
        augment = SpecAugment.parse(self.specaugment_config or "{}")
        self.objective.check_training(self.chunking, bool(augment.time_warp_W))
        self.chunking.check_stride(self.subsampling)
        if self.parts > 1 and self.max_tokens < _MIN_FRAMES_IN_PART * self.parts:
            raise EspressoError(
                f"a batch of {self.max_tokens} frames is too small to cut into {self.parts} parts.",
                f"Give --max-tokens {_MIN_FRAMES_IN_PART * self.parts} or more: it is the sum over all the processes.",
            )
        if (self.distillation_layer or 0) > self.num_layers:
            raise EspressoError(
                f"the student has no layer {self.distillation_layer}.",
                f"Give a --distillation-layer from 1 to {self.num_layers}.",
            )
        if self.am == "transformer" and self.hidden_size % _ATTENTION_HEADS:
            raise EspressoError(
                f"a width of {self.hidden_size} does not divide into {_ATTENTION_HEADS} attention heads.",
                f"Give a --hidden-size that is a multiple of {_ATTENTION_HEADS}.",
            )

    @property
    def objective(self) -> type[Objective]:
        return OBJECTIVES[self.criterion]

    @property
    def chunking(self) -> Chunking:
        return Chunking.of(vars(self))

    @property
    def parts(self) -> int:
        """The number of parts in a batch. They give the same update whether they run in parallel or in turn."""
        return self.num_processes * self.num_nodes * self.update_freq

    def recorded(self) -> dict[str, Any]:
        """The settings that affect the model. Of the ways to share out a batch, only the number of parts does."""
        omitted = ("num_workers", "num_processes", "num_nodes", "update_freq", "objective_options")
        own = {name: value for name, value in vars(self).items() if name not in omitted}
        return own | {"parts": self.parts} | asdict(self.objective.Options(**self.objective_options))


@dataclass(frozen=True)
class Adaptation:
    """Which of an encoder's blocks are trained in front of the network, and how. adapt_encoder.py has the flags."""

    encoder: str
    layer: int
    adapt_layers: int
    encoder_lr: float
    span_mask_prob: float

    def __post_init__(self) -> None:
        if self.adapt_layers > self.layer:
            raise EspressoError(
                f"there are not {self.adapt_layers} blocks up to layer {self.layer}.",
                f"Give --adapt-layers {self.layer} or fewer, or a higher --layer.",
            )


@dataclass(frozen=True)
class Extras:
    """What a training may take besides its data. The flags of the same names say what each is."""

    quantizer: Path | None = None
    codebooks: Path | None = None
    noise: Path | None = None
    init: Path | None = None
    """The file of a trained model."""
    adaptation: Adaptation | None = None
    """If it is set, the result is an encoder folder, and not a `final.pt`."""
