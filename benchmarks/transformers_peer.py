"""The transformers loop that the encoder benchmarks compare with, and the published models' operation counts."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
import transformers

from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint

System = Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]
"""Takes waves, and gives a result for each."""


class CutModel(torch.nn.Module):
    """The model as transformers runs it, without anything after the given layer."""

    def __init__(self, checkpoint: Checkpoint, layer: int) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(checkpoint.name).eval()
        self.model.encoder.layers = self.model.encoder.layers[:layer]
        if self.model.config.do_stable_layer_norm:
            self.model.encoder.layer_norm = torch.nn.Identity()

    def forward(self, waves: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return self.model(waves, attention_mask=mask).last_hidden_state


def one_at_a_time(checkpoint: Checkpoint, forward: Callable[[np.ndarray], np.ndarray]) -> System:
    def prepare(wave: np.ndarray) -> np.ndarray:
        return ((wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if checkpoint.normalize else wave)[None]

    return lambda waves: (forward(prepare(wave))[0] for wave in waves)


def loop(checkpoint: Checkpoint, layer: int, dtype: torch.dtype, device: torch.device) -> System:
    model = CutModel(checkpoint, layer).to(device, dtype)
    forward = torch.inference_mode()(lambda wave: model(torch.from_numpy(wave).to(device, dtype)).float().cpu().numpy())
    return one_at_a_time(checkpoint, forward)


def operations(config: dict, layer: int, samples: int) -> float:
    """The multiplications and additions for one utterance, in the model as it is published."""
    total, channels, frames, width = 0.0, 1, samples, config["hidden_size"]
    for outputs, kernel, stride in zip(config["conv_dim"], config["conv_kernel"], config["conv_stride"], strict=True):
        frames = (frames - kernel) // stride + 1
        total, channels = total + frames * outputs * kernel * channels, outputs
    positional = config["num_conv_pos_embeddings"] * width / config["num_conv_pos_embedding_groups"]
    block = 4 * width + 2 * config["intermediate_size"] + 2 * frames
    return 2 * (total + frames * width * (channels + positional + layer * block))
