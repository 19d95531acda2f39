"""What shapes a model that train_am.py trains."""

from dataclasses import dataclass, fields
from typing import Any

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.runtime.errors import EspressoError

SIZES = {"tdnn": (192, 3), "lstm": (128, 2), "transformer": (128, 3)}
"""Each network's width and layers, for about an hour of speech."""
CODEBOOK_LOSSES = ("independent", "joint")
_LEAST_FRAMES = 100
CRITERIA = ("cross_entropy", "lattice_free_mmi")


def middle_layer(count: int) -> int:
    """The one that learns from a teacher, unless another is named."""
    return max(4 * count // 5, 1)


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
    criterion: str = "cross_entropy"
    subsampling: int = 1
    cmvn: bool = False
    specaugment_config: str | None = None
    chunk_width: int | None = None
    chunk_left_context: int = 0
    chunk_right_context: int = 0
    label_delay: int = 0
    xent: float = 1.0
    l2: float = 5e-5
    distillation_layer: int | None = None
    """None if there is no teacher."""
    codebook_loss: str = "independent"
    codebook_loss_scale: float = 0.3
    autocast: bool = False
    num_workers: int = 0
    num_processes: int = 1
    """On each node."""
    num_nodes: int = 1
    update_freq: int = 1

    def __post_init__(self) -> None:
        Chunking.of(vars(self))
        if self.max_tokens < _LEAST_FRAMES * self.parts and self.parts > 1:
            raise EspressoError(
                f"a batch of {self.max_tokens} frames is too small to cut into {self.parts} parts.",
                f"Give --max-tokens {_LEAST_FRAMES * self.parts} or more: it is the sum over all the processes.",
            )
        if not self.is_chain and (self.xent, self.l2) != (TrainingSettings.xent, TrainingSettings.l2):
            raise EspressoError(
                "--xent and --l2 regularise LF-MMI.", "Drop them, or give --criterion lattice_free_mmi."
            )
        if (self.distillation_layer or 0) > self.num_layers:
            raise EspressoError(
                f"the student has no layer {self.distillation_layer}.", f"Give one from 1 to {self.num_layers}."
            )

    @property
    def is_chain(self) -> bool:
        return self.criterion == "lattice_free_mmi"

    @property
    def parts(self) -> int:
        """Of a batch. They give the same update whether they go side by side or one after another."""
        return self.num_processes * self.num_nodes * self.update_freq

    def shaping(self) -> dict[str, Any]:
        """Less those that are at their defaults, so that a new setting leaves finished models up to date."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        placing = ("num_workers", "num_processes", "num_nodes", "update_freq")
        given |= {"parts": self.parts} if self.parts > 1 else {}
        return {name: value for name, value in given.items() if name not in placing}
