"""Reading RepCodec's YAML configs."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from espresso_ext.quantizers.repcodec.shape import Shape
from espresso_ext.runtime.errors import EspressoError

PUBLISHED = {
    "data2vec_base_l6": 768,
    "data2vec_large_l18": 1024,
    "hubert_base_l9": 768,
    "hubert_large_l18": 1024,
    "whisper_large_l32": 1280,
    "whisper_medium_l24": 1024,
}
"""The file name and the width of each published model. Their other settings are the defaults."""
_MAX_SETTING, _MAX_BATCH_FRAMES = 10**8, 1 << 20


@dataclass(frozen=True)
class Training:
    """The training settings, under RepCodec's names. A 0 for the steps or `lr` lets the trainer choose."""

    batch_size: int = 16
    batch_length: int = 96
    lambda_repr_reconstruct_loss: float = 45.0
    lambda_vq_loss: float = 15.0
    """RepCodec uses 1. With our higher learning rate, the latents would then move faster than the codebooks follow."""
    train_max_steps: int = 0
    grad_norm: float = -1.0
    lr: float = 0.0
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.0
    loss_type: str = "l2"

    def __post_init__(self) -> None:
        if self.loss_type not in ("l1", "l2"):
            raise ValueError("loss_type must be l1 or l2")
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must be two numbers from 0 to below 1")
        for name, value in vars(self).items():
            lowest = {"batch_size": 1, "batch_length": 1, "grad_norm": -_MAX_SETTING}.get(name, 0)
            if isinstance(value, int | float) and not lowest <= value <= _MAX_SETTING:
                raise ValueError(f"{name} must be from {lowest} to {_MAX_SETTING}")
        if self.batch_size * self.batch_length > _MAX_BATCH_FRAMES:
            raise ValueError(f"a batch may have at most {_MAX_BATCH_FRAMES} frames")


def read_config(path: Path, dim: int | None = None) -> tuple[Shape, Training]:
    """The network's shape and the training settings. If `dim` is given, the network must take frames of that size."""
    try:
        config = yaml.safe_load(path.read_bytes())
        shape = Shape(**config["model_params"])
        flat = config | config.get("model_optimizer_params", {}) | config.get("repr_reconstruct_loss_params", {})
        given = {name: type(default)(flat[name]) for name, default in vars(Training()).items() if name in flat}
        training = Training(**given)
    except (yaml.YAMLError, KeyError, OverflowError, TypeError, ValueError) as error:
        cause = "it has no model_params" if isinstance(error, KeyError) or "indices" in str(error) else error
        raise EspressoError(
            f"{path} is not a valid RepCodec config: {cause}.", "Give the YAML of its training."
        ) from None
    if dim is not None and {shape.input_channels, shape.output_channels} != {dim}:
        raise EspressoError(
            f"{path} has {shape.input_channels} input and {shape.output_channels} output channels, "
            f"but the features have {dim} dimensions.",
            f"Set both to {dim}.",
        )
    return shape, training
