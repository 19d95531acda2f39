"""RepCodec: a convolutional encoder, residual codebooks, and a decoder that reads each code among its neighbours."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.torch_ops import Linear
from espresso_ext.device import choose_device
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.repcodec_network import Conv, Layers, Shape, forward, torch_conv
from espresso_ext.quantizers.repcodec_training import Trainer
from espresso_ext.quantizers.settings import Settings
from espresso_ext.store import Store


class RepCodec(Quantizer):
    """The network sees (frames - `mean`) / `scale`. Each utterance goes through alone, so no padding can reach it."""

    kind = "repcodec"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.shape = shape = Shape(**json.loads(arrays["shape"].tobytes()))
        self.dim, self.num_codebooks, self.codebook_size = shape.input_channels, shape.codebook_num, shape.codebook_size
        self._encoder, self.stride = shape.encoder(), shape.stride
        self.context = sum(conv.kernel * conv.dilation for layer in self._encoder for conv in layer)
        self._codebooks = KMeans({"codebooks": arrays["codebooks"]}, device)
        self._products: dict[Conv, Linear] = {}

    @classmethod
    def of(cls, shape: Shape, tensors: dict[str, Tensor], device: str) -> "RepCodec":
        arrays = {name: tensor.detach().float().cpu().contiguous().numpy() for name, tensor in tensors.items()}
        return cls(arrays | {"shape": np.frombuffer(json.dumps(asdict(shape)).encode(), np.uint8)}, device)

    @classmethod
    def train(cls, features: Store, settings: Settings, device: str, scratch: Path) -> tuple["RepCodec", int]:
        trainer = Trainer(features, settings, choose_device(device), scratch)
        return cls.of(trainer.shape, trainer.run(), device), trainer.frames_seen

    def latents(self, frames: np.ndarray) -> np.ndarray:
        return self._run(self._encoder, (frames - self.arrays["mean"]) / self.arrays["scale"])

    def _encode(self, frames: np.ndarray) -> np.ndarray:
        return self._codebooks.encode(self.latents(frames))

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        return self._run(self.shape.decoder(), super()._decode(codes)) * self.arrays["scale"] + self.arrays["mean"]

    def _run(self, layers: Layers, frames: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(frames).to(self.device)
        return forward(layers, self._apply, x).to("cpu", copy=True).numpy()

    def _apply(self, conv: Conv, x: Tensor) -> Tensor:
        """A convolution is a product with windows of the frames."""
        if conv.transposed:
            return torch_conv(self._weights(conv), conv, x[None])[0].contiguous()
        if conv not in self._products:
            weight, *bias = self._weights(conv).values()
            zeros = weight.new_zeros(conv.outputs)
            self._products[conv] = self._ops.linear(weight.transpose(1, 2).flatten(1), bias[0] if bias else zeros)
        span, x = (conv.kernel - 1) * conv.dilation + 1, functional.pad(x, (0, 0, conv.padding, conv.padding))
        if len(x) < span:
            return x.new_empty(0, conv.outputs)
        windows = x.unfold(0, span, conv.stride)[..., :: conv.dilation].transpose(1, 2)
        return self._products[conv](windows.flatten(1))

    def _weights(self, conv: Conv) -> dict[str, Tensor]:
        names = (f"{conv.name}.{part}" for part in ("weight", "bias"))
        return {name: torch.tensor(self.arrays[name], device=self.device) for name in names if name in self.arrays}
