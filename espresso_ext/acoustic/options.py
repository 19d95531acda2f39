"""Settings that are also command-line flags. This module imports only the standard library."""

from dataclasses import dataclass, field
from typing import Any

CODEBOOK_LOSSES = ("independent", "joint")


def option(default: Any, meaning: str) -> Any:
    """A dataclass field that becomes a flag, with `meaning` as its help text."""
    return field(default=default, metadata={"help": meaning})


@dataclass
class DistillationOptions:
    distillation_layer: int = option(
        0, "the layer that predicts the teacher's tokens, counted from 1; four fifths of the way up if not given"
    )
    codebook_loss: str = option("independent", "independent, or joint: each codebook also sees the earlier ones")
    codebook_loss_scale: float = option(0.3, "the weight of the codebook loss, summed over frames and codebooks")


def default_distillation_layer(num_layers: int) -> int:
    return max(4 * num_layers // 5, 1)
