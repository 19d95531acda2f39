"""Whisper's encoder (Radford et al., 2023), up to one layer. The audio is not padded to 30 s."""

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import EncoderModel, Waves
from espresso_ext.encoders.models.transformer import Weights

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
        self.positions = weights.get("encoder.embed_positions.weight").to(ops.activation_dtype)
        self.blocks = self.make_blocks(weights, range(layer))

    def num_frames(self, samples: int) -> int:
        """The first window is centred on the first sample, so there must be half a window of samples to mirror."""
        return (samples // _MEL_HOP + 1) // 2 if samples > _WINDOW // 2 else 0

    def _embed(self, waves: Waves, packing: Packing) -> Tensor:
        return self._apart(self._front_end, waves, packing)

    def _front_end(self, waves: Waves, packing: Packing) -> Tensor:
        mels = Packing(waves.lengths // _MEL_HOP, packing.device)
        x = self._log_mel(waves, mels)
        # Each utterance gets a row of zeros on both sides, and starts on an even row for the stride of 2.
        layout = mels.spaced(2, 2)
        rows = mels.rows(layout.starts)

        def padded(x: Tensor) -> Tensor:
            return x.new_zeros(layout.total, x.shape[1]).index_copy_(0, rows + 1, x)

        x = self.convs[0](padded(x)).index_select(0, rows).to(self.ops.activation_dtype)
        x = self.convs[1](padded(x)).index_select(0, packing.rows(layout.starts // 2))
        return x + self.positions.index_select(0, packing.rows(0))

    def _log_mel(self, waves: Waves, mels: Packing) -> Tensor:
        """The scaled log mel spectrogram, floored at 80 dB below each utterance's peak."""
        last = mels.repeat(waves.lengths - 1)[:, None]
        places = mels.rows(-_WINDOW // 2, step=_MEL_HOP)[:, None] + torch.arange(_WINDOW, device=mels.device)
        from_last = places.abs_().sub_(last).abs_()  # This mirrors the audio at both ends.
        windows = waves.take(mels.repeat(waves.starts)[:, None] + last - from_last)
        spectrum = torch.fft.rfft(windows * self.window)
        x = ((spectrum.real.square() + spectrum.imag.square()) @ self.filters).clamp_min(1e-10).log10()
        peaks = x.new_zeros(len(mels.lengths)).scatter_reduce_(0, mels.owners, x.amax(1), "amax", include_self=False)
        return (torch.maximum(x, peaks[mels.owners, None] - 8) + 4) / 4


def _mel_filters(count: int, rate: int) -> Tensor:
    """[frequencies, count] triangular filters of equal area, on Slaney's scale: linear to 1 kHz, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    corners, frequencies = np.lib.stride_tricks.sliding_window_view(edges, 3), np.fft.rfftfreq(_WINDOW, 1 / rate)
    triangles = [np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners]
    return torch.tensor(np.stack(triangles, 1), dtype=torch.float32)
