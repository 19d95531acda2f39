"""wav2vec 2.0 (Baevski et al., 2020) and HuBERT, up to one layer, on any back end.

Nothing is padded. Utterances lie end to end through the linear layers, and stay apart in the convolutions,
the group norm and attention.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.torch_ops import Layer, Linear, TorchOps
from espresso_ext.errors import EspressoError

_CONV_EPS = 1e-5


class _Weights:
    """Makes the back end's layers from the checkpoint's names."""

    def __init__(self, checkpoint: Checkpoint, ops: TorchOps) -> None:
        self.name, self.config, self.ops = checkpoint.name, checkpoint.config, ops
        self.tensors = checkpoint.tensors()

    def get(self, *spellings: str) -> Tensor:
        for name in spellings:
            if name in self.tensors:
                return self.tensors[name].to(self.ops.device, torch.float32)
        raise EspressoError(f"{self.name} has no weight {spellings[0]}.", "Give weights that match its config.json.")

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        weight = self.get(f"{name}.weight")
        return weight, self.get(f"{name}.bias") if f"{name}.bias" in self.tensors else weight.new_zeros(len(weight))

    def linear(self, name: str, gelu: bool = False) -> Linear:
        return self.ops.linear(*self.pair(name), gelu)

    def norm(self, name: str) -> Layer:
        return self.ops.norm(*self.pair(name), self.config["layer_norm_eps"])


class _FrontEnd:
    """The strided convolutions from samples to frames."""

    def __init__(self, weights: _Weights) -> None:
        config, self.ops = weights.config, weights.ops
        self.strides = config["conv_stride"]
        self.hop = math.prod(self.strides)
        self.window = 1 + sum((size - 1) * math.prod(self.strides[:i]) for i, size in enumerate(config["conv_kernel"]))
        name = "feature_extractor.conv_layers.{}.{}".format
        grouped = config["feat_extract_norm"] == "group"
        self.first = weights.pair(name(0, "conv"))
        self.group_norm = weights.pair(name(0, "layer_norm")) if grouped else None
        self.rest: list[Layer] = []
        for i, stride in enumerate(self.strides):
            if i > 0:
                self.rest.append(self.ops.conv(*weights.pair(name(i, "conv")), stride, gelu=grouped))
            if not grouped:
                self.rest.append(self.ops.norm(*weights.pair(name(i, "layer_norm")), _CONV_EPS, gelu=True))

    def num_frames(self, samples: int) -> int:
        return max(0, (samples - self.window) // self.hop + 1)

    def __call__(self, wave: Tensor) -> list[Tensor]:
        """An utterance's frames, in chunks that are short enough for their early layers to stay in cache."""
        first = self.ops.exact().conv(*self._fold_group_norm(wave), self.strides[0], gelu=self.group_norm is not None)
        frames = self.num_frames(len(wave))
        size = math.ceil(frames / math.ceil(frames / self.ops.chunk_frames))
        chunks = []
        for start in range(0, frames, size):
            x = first(wave[start * self.hop : (min(start + size, frames) - 1) * self.hop + self.window, None])
            for layer in self.rest:
                x = layer(x)
            chunks.append(x)
        return chunks

    def _fold_group_norm(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        """The first convolution with its norm over time folded in.

        Each channel is linear in a window of samples, so its mean and variance follow from those of the windows.
        That spares two passes over the network's largest tensor, and lets the rest go in chunks.
        """
        if self.group_norm is None:
            return self.first
        taps, (gain, shift) = self.first[0][:, 0].double(), self.group_norm
        windows = wave.double().unfold(0, taps.shape[1], self.strides[0])
        mean = windows.mean(0)
        centred = windows - mean
        variance = (taps @ (centred.T @ centred / len(windows)) * taps).sum(1)
        taps = taps * (gain / (variance + _CONV_EPS).sqrt())[:, None]
        return taps.float()[:, None], (shift - taps @ mean).float()


class _Block:
    def __init__(self, weights: _Weights, name: str) -> None:
        self.ops, self.heads = weights.ops, weights.config["num_attention_heads"]
        self.norm_first = weights.config["do_stable_layer_norm"]
        matrices, biases = zip(*(weights.pair(f"{name}.attention.{each}_proj") for each in "qkv"), strict=True)
        self.qkv = self.ops.linear(torch.cat(matrices), torch.cat(biases))
        self.mix = weights.linear(f"{name}.attention.out_proj")
        self.expand = weights.linear(f"{name}.feed_forward.intermediate_dense", gelu=True)
        self.contract = weights.linear(f"{name}.feed_forward.output_dense")
        self.first_norm, self.second_norm = weights.norm(f"{name}.layer_norm"), weights.norm(f"{name}.final_layer_norm")

    def __call__(self, x: Tensor, lengths: list[int]) -> Tensor:
        if self.norm_first:
            x = self.mix(self.ops.attention(self.qkv(self.first_norm(x)), lengths, self.heads), add=x)
            return self.contract(self.expand(self.second_norm(x)), add=x)
        x = self.first_norm(self.mix(self.ops.attention(self.qkv(x), lengths, self.heads), add=x))
        return self.second_norm(self.contract(self.expand(x), add=x))


class Wav2Vec2:
    """Calls may come from several threads at once."""

    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        checkpoint.check_layer(layer)
        weights, config = _Weights(checkpoint, ops), checkpoint.config
        self.ops, self.normalize, self.dim = ops, checkpoint.normalize, config["hidden_size"]
        self.front_end = _FrontEnd(weights)
        self.projection: list[Layer] = [weights.linear("feature_projection.projection")]
        if config.get("feat_proj_layer_norm", True):
            self.projection.insert(0, weights.norm("feature_projection.layer_norm"))

        name = "encoder.pos_conv_embed.conv"
        length = weights.get(f"{name}.weight_g", f"{name}.parametrizations.weight.original0")
        direction = weights.get(f"{name}.weight_v", f"{name}.parametrizations.weight.original1")
        kernel = direction * (length / direction.square().sum((0, 1), keepdim=True).sqrt())
        self.positional = ops.positional(kernel, weights.get(f"{name}.bias"))
        # A pre-norm model has this norm after its last block, where --layer leaves it out.
        self.norm = None if config["do_stable_layer_norm"] else weights.norm("encoder.layer_norm")
        self.blocks = [_Block(weights, f"encoder.layers.{i}") for i in range(layer)]

    def num_frames(self, samples: int) -> int:
        return self.front_end.num_frames(samples)

    @torch.inference_mode()
    def __call__(self, waves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Mono samples to [frames, dim] features, for each utterance."""
        counts = [self.num_frames(len(wave)) for wave in waves]
        lengths = [count for count in counts if count]
        if not lengths:
            return [np.empty((0, self.dim), np.float32) for _ in waves]
        voiced = (self._prepare(wave) for wave, count in zip(waves, counts, strict=True) if count)
        x = torch.cat([chunk for wave in voiced for chunk in self.front_end(wave)])
        for layer in self.projection:
            x = layer(x)
        x = self.positional(x, lengths)
        if self.norm:
            x = self.norm(x)
        for block in self.blocks:
            x = block(x, lengths)
        return np.split(x.to("cpu", copy=True).numpy(), np.cumsum(counts)[:-1])

    def _prepare(self, wave: np.ndarray) -> Tensor:
        if self.normalize:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        return torch.from_numpy(np.ascontiguousarray(wave, np.float32)).to(self.ops.device)
