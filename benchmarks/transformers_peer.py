"""The transformers loop that the encoder benchmarks compare with, and the published models' operation counts."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
import transformers

from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint

System = Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]
"""Takes waves, and gives a result for each."""
W2V_BERT = "wav2vec2-bert"


class CutModel(torch.nn.Module):
    """The model as transformers runs it, without anything after the given layer."""

    def __init__(self, checkpoint: Checkpoint, layer: int) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(checkpoint.name).eval()
        self.model.encoder.layers = self.model.encoder.layers[:layer]
        if checkpoint.config["do_stable_layer_norm"]:
            self.model.encoder.layer_norm = torch.nn.Identity()

    def forward(self, waves: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return self.model(waves, attention_mask=mask).last_hidden_state


def one_at_a_time(checkpoint: Checkpoint, forward: Callable[[np.ndarray], np.ndarray]) -> System:
    fbank = transformers.SeamlessM4TFeatureExtractor()

    def prepare(wave: np.ndarray) -> np.ndarray:
        if checkpoint.config["model_type"] == W2V_BERT:  # Without padding, there is no frame to mask.
            return fbank(wave, sampling_rate=checkpoint.sample_rate, pad_to_multiple_of=None).input_features
        return ((wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if checkpoint.normalize else wave)[None]

    return lambda waves: (forward(prepare(wave))[0] for wave in waves)


def loop(checkpoint: Checkpoint, layer: int, dtype: torch.dtype, device: torch.device) -> System:
    model = CutModel(checkpoint, layer).to(device, dtype)
    forward = torch.inference_mode()(lambda wave: model(torch.from_numpy(wave).to(device, dtype)).float().cpu().numpy())
    return one_at_a_time(checkpoint, forward)


def operations(config: dict, layer: int, samples: int) -> float:
    """The multiplications and additions for one utterance, in the model as it is published."""
    total, channels, frames, width = 0.0, 1, samples, config["hidden_size"]
    if config["model_type"] == W2V_BERT:
        frames = (samples - 240) // 320
        distances = config["left_max_position_embeddings"] + 1 + config["right_max_position_embeddings"]
        block = (
            7 * width + 4 * config["intermediate_size"] + 2 * frames + distances + config["conv_depthwise_kernel_size"]
        )
        return 2 * frames * width * (config["feature_projection_input_dim"] + layer * block)
    for outputs, kernel, stride in zip(config["conv_dim"], config["conv_kernel"], config["conv_stride"], strict=True):
        frames = (frames - kernel) // stride + 1
        total, channels = total + frames * outputs * kernel * channels, outputs
    positional = config["num_conv_pos_embeddings"] * width / config["num_conv_pos_embedding_groups"]
    block = 4 * width + 2 * config["intermediate_size"] + 2 * frames
    return 2 * (total + frames * width * (channels + positional + layer * block))
