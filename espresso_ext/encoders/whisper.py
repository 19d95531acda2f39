"""Whisper's encoder (Radford et al., 2023), on the audio as it is: nothing is padded to 30 s."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.encoders.base import EncoderModel
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.transformer import Block, Weights

_WINDOW, _MEL_HOP = 400, 160


class Whisper(EncoderModel):
    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, ops)
        weights = Weights(checkpoint, ops)
        self.window = torch.hann_window(_WINDOW, device=ops.device)
        self.filters = _mel_filters(checkpoint.config["num_mel_bins"], checkpoint.sample_rate).to(ops.device)
        self.convs = [
            ops.exact().conv(*weights.pair("encoder.conv1"), stride=1, gelu=True),
            ops.conv(*weights.pair("encoder.conv2"), stride=2, gelu=True),
        ]
        self.positions = weights.get("encoder.embed_positions.weight")
        self.blocks = [Block(weights, f"encoder.layers.{i}") for i in range(layer)]

    def num_frames(self, samples: int) -> int:
        """The first window is centred on the first sample, and mirrors half its length."""
        return (samples // _MEL_HOP + 1) // 2 if samples > _WINDOW // 2 else 0

    def _encode(self, waves: list[Tensor], lengths: list[int]) -> Tensor:
        return self._through_blocks(torch.cat([self._front_end(wave) for wave in waves]), lengths)

    def _front_end(self, wave: Tensor) -> Tensor:
        spectrum = torch.stft(wave, _WINDOW, _MEL_HOP, window=self.window, return_complex=True).T[:-1]
        x = ((spectrum.real.square() + spectrum.imag.square()) @ self.filters).clamp_min(1e-10).log10()
        x = (x.clamp_min(x.max() - 8) + 4) / 4
        for conv in self.convs:
            x = conv(functional.pad(x, (0, 0, 1, 1)))
        return x + self.positions[: len(x)]


def _mel_filters(count: int, rate: int) -> Tensor:
    """[frequencies, count] triangles of equal area on Slaney's scale: linear to 15 mels at 1 kHz, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    corners, frequencies = np.lib.stride_tricks.sliding_window_view(edges, 3), np.fft.rfftfreq(_WINDOW, 1 / rate)
    triangles = [np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners]
    return torch.tensor(np.stack(triangles, 1), dtype=torch.float32)
