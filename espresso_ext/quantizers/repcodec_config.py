"""RepCodec's YAML configs."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from espresso_ext.quantizers.repcodec_shape import Shape
from espresso_ext.runtime.errors import EspressoError

PUBLISHED = {
    "data2vec_base_l6": 768,
    "data2vec_large_l18": 1024,
    "hubert_base_l9": 768,
    "hubert_large_l18": 1024,
    "whisper_large_l32": 1280,
    "whisper_medium_l24": 1024,
}
"""The released models' file names, and their one width. All else about them is the default."""


@dataclass(frozen=True)
class Training:
    """The defaults suit our start from k-means, which needs far fewer steps than RepCodec's own recipe."""

    batch_size: int = 16
    batch_length: int = 96
    lambda_repr_reconstruct_loss: float = 45.0
    lambda_vq_loss: float = 15.0
    """At RepCodec's 1, our higher learning rate lets the latents outrun the codebooks' running means."""
    train_max_steps: int = 0
    grad_norm: float = -1.0
    lr: float = 0.0
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.0
    loss_type: str = "l2"


def read_config(path: Path, dim: int | None = None) -> tuple[Shape, Training]:
    """`dim` is that of the features to train on."""
    try:
        config = yaml.safe_load(path.read_bytes())
        shape = Shape(**config["model_params"])
        flat = config | config.get("model_optimizer_params", {}) | config.get("repr_reconstruct_loss_params", {})
        given = {name: type(default)(flat[name]) for name, default in vars(Training()).items() if name in flat}
        if given.get("loss_type", "l2") not in ("l1", "l2"):
            raise ValueError("loss_type must be l1 or l2")
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        cause = "it has no model_params" if isinstance(error, KeyError) or "indices" in str(error) else error
        raise EspressoError(f"{path} is no RepCodec config: {cause}.", "Give the YAML of its training.") from None
    if dim is not None and {shape.input_channels, shape.output_channels} != {dim}:
        raise EspressoError(
            f"{path} has {shape.input_channels} input and {shape.output_channels} output channels, "
            f"but the features have {dim} dimensions.",
            f"Set both to {dim}.",
        )
    return shape, Training(**given)
