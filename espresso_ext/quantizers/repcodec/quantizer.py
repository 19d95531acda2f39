"""RepCodec: a convolutional encoder, residual codebooks, and a decoder that reads each code among its neighbours."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.device import choose_device
from espresso_ext.quantizers.base import Count, Quantizer
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.repcodec.network import INPUT_TENSORS, forward, forward_packed, network_input, torch_conv
from espresso_ext.quantizers.repcodec.shape import Conv, Shape
from espresso_ext.quantizers.repcodec.training import Trainer
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.stores.base import Store


class RepCodec(Quantizer):
    """The array `shape` holds its `Shape` as JSON."""

    kind = "repcodec"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.shape = shape = Shape(**json.loads(arrays["shape"].tobytes()))
        self.dim, self.stride, self._encoder = shape.input_channels, shape.stride, shape.encoder()
        self._encoder_convs = [conv for layer in self._encoder for conv in layer]
        self.context = sum(conv.kernel * conv.dilation for conv in self._encoder_convs)
        self._input = {name: self._tensor(name) for name in INPUT_TENSORS if name in arrays}
        self._codebooks = KMeans({"codebooks": arrays["codebooks"]}, str(self.device))
        self._layers: dict[Conv, Callable[[Tensor], Tensor]] = {}

    @classmethod
    def of(cls, shape: Shape, tensors: dict[str, Tensor], device: str) -> "RepCodec":
        """A quantizer with these weights, `codebooks`, `mean` and `scale`."""
        arrays = {name: tensor.detach().float().cpu().contiguous().numpy() for name, tensor in tensors.items()}
        return cls(arrays | {"shape": np.frombuffer(json.dumps(asdict(shape)).encode(), np.uint8)}, device)

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["RepCodec", int]:
        trainer = Trainer(features, settings, choose_device(device), scratch)
        return cls.of(trainer.shape, trainer.run(), device), trainer.frames_seen

    def num_rows(self, frames: Count) -> Count:
        for conv in self._encoder_convs:
            frames = conv.output_length(frames)
        return np.maximum(frames, 0) if isinstance(frames, np.ndarray) else max(frames, 0)

    def latents(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        """The encoder's output for packed utterances, before it is quantized."""
        x = network_input(self._input, frames)
        if len(lengths) == 1:
            return forward(self._encoder, self._apply, x)
        return forward_packed(self._encoder, self._apply, x, lengths)

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        latents = self.latents(frames, lengths)
        return self._codebooks.encode_packed(latents, [len(latents)])

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        latents = torch.from_numpy(super()._decode(codes)).to(self.device)
        standardized = forward(self.shape.decoder(), self._apply, latents)
        return (standardized * self._input["scale"] + self._input["mean"]).cpu().numpy()

    def _apply(self, conv: Conv, x: Tensor) -> Tensor:
        if conv.transposed:
            return torch_conv(self._weights(conv), conv, x[None])[0]
        if conv not in self._layers:
            weight, *bias = self._weights(conv).values()
            bias = bias or [weight.new_zeros(conv.outputs)]
            self._layers[conv] = self._ops.conv(weight, bias[0], conv.stride, False, conv.dilation)
        if conv.output_length(len(x)) < 1:
            return x.new_empty(0, conv.outputs)
        return self._layers[conv](functional.pad(x, (0, 0, conv.padding, conv.padding)))

    def _weights(self, conv: Conv) -> dict[str, Tensor]:
        names = (f"{conv.name}.{part}" for part in ("weight", "bias"))
        return {name: self._tensor(name) for name in names if name in self.arrays}
