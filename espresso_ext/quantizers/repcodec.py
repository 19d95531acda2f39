"""RepCodec: a convolutional encoder, residual codebooks, and a decoder that reads each code among its neighbours."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.device import choose_device
from espresso_ext.compute.torch_ops import Layer
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.repcodec_network import Conv, Layers, Shape, forward, torch_conv
from espresso_ext.quantizers.repcodec_training import Trainer
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.stores.base import Store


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
        self._layers: dict[Conv, Layer] = {}

    @classmethod
    def of(cls, shape: Shape, tensors: dict[str, Tensor], device: str) -> "RepCodec":
        arrays = {name: tensor.detach().float().cpu().contiguous().numpy() for name, tensor in tensors.items()}
        return cls(arrays | {"shape": np.frombuffer(json.dumps(asdict(shape)).encode(), np.uint8)}, device)

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["RepCodec", int]:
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
        if conv.transposed:
            return torch_conv(self._weights(conv), conv, x[None])[0]
        if conv not in self._layers:
            weight, *bias = self._weights(conv).values()
            bias = bias or [weight.new_zeros(conv.outputs)]
            self._layers[conv] = self._ops.conv(weight, bias[0], conv.stride, False, conv.dilation)
        x = functional.pad(x, (0, 0, conv.padding, conv.padding))
        return self._layers[conv](x) if len(x) > (conv.kernel - 1) * conv.dilation else x.new_empty(0, conv.outputs)

    def _weights(self, conv: Conv) -> dict[str, Tensor]:
        names = (f"{conv.name}.{part}" for part in ("weight", "bias"))
        return {name: torch.tensor(self.arrays[name], device=self.device) for name in names if name in self.arrays}
