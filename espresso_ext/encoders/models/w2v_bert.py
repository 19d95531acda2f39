"""w2v-BERT 2.0 (Seamless Communication, 2023), up to one layer: Conformer blocks on pairs of Kaldi's fbank frames."""

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.attention import RelativeKeys
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import Layer, TorchOps, UtteranceLayer
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.base import EncoderModel, Waves
from espresso_ext.encoders.models.transformer import Weights

_WINDOW, _MEL_HOP, _FFT_SIZE, _MEL_BINS = 400, 160, 512, 80
_PREEMPHASIS, _LOWEST_HZ = 0.97, 20


class _ConformerBlock:
    """Self-attention and a convolution, between two feed-forward networks (Gulati et al., 2020)."""

    def __init__(self, weights: Weights, name: str) -> None:
        ops, config, attention, conv = weights.ops, weights.config, f"{name}.self_attn", f"{name}.conv_module"
        self.ops, self.heads = ops, config["num_attention_heads"]
        self.first, self.last = (_feed_forward(weights, f"{name}.ffn{number}") for number in (1, 2))

        self.attention_norm = weights.norm(f"{attention}_layer_norm")
        matrices, biases = zip(*(weights.pair(f"{attention}.linear_{each}") for each in "qkv"), strict=True)
        self.qkv, self.mix = (
            ops.linear(torch.cat(matrices), torch.cat(biases)),
            weights.linear(f"{attention}.linear_out"),
        )
        distances = weights.get(f"{attention}.distance_embedding.weight")
        self.distances = RelativeKeys(distances, config["left_max_position_embeddings"])

        self.conv_norm, self.final_norm = weights.norm(f"{conv}.layer_norm"), weights.norm(f"{name}.final_layer_norm")
        pointwise = (weights.pair(f"{conv}.pointwise_conv{number}") for number in (1, 2))
        self.into_conv, self.out_of_conv = (ops.linear(weight[..., 0], bias) for weight, bias in pointwise)
        self.conv = ops.gated_conv(weights.get(f"{conv}.depthwise_conv.weight"))
        self.inner_norm = ops.norm(*weights.pair(f"{conv}.depthwise_layer_norm"), config["layer_norm_eps"], swish=True)

    def __call__(self, x: Tensor, packing: Packing) -> Tensor:
        x = self.first(x)
        x = self.mix(self.ops.attention(self.qkv(self.attention_norm(x)), packing, self.heads, self.distances), add=x)
        x = self.out_of_conv(self.inner_norm(self.conv(self.into_conv(self.conv_norm(x)), packing)), add=x)
        return self.final_norm(self.last(x))


def _feed_forward(weights: Weights, name: str) -> Layer:
    """x plus half of a feed-forward network's output."""
    norm = weights.norm(f"{name}_layer_norm")
    expand = weights.ops.linear(*weights.pair(f"{name}.intermediate_dense"), swish=True)
    weight, bias = weights.pair(f"{name}.output_dense")
    contract = weights.ops.linear(weight / 2, bias / 2)
    return lambda x: contract(expand(norm(x)), add=x)


class W2vBert(EncoderModel):
    def __init__(self, checkpoint: Checkpoint, layer: int, ops: TorchOps) -> None:
        super().__init__(checkpoint, layer, ops)
        weights = Weights(checkpoint, ops)
        self.window = torch.hann_window(_WINDOW, periodic=False, dtype=torch.float64, device=ops.device) ** 0.85
        self.filters = _mel_filters(checkpoint.sample_rate).to(ops.device)
        self.norm = weights.norm("feature_projection.layer_norm")
        self.projection = ops.exact().linear(*weights.pair("feature_projection.projection"))
        self.blocks = self.make_blocks(weights, range(layer))

    @staticmethod
    def make_blocks(weights: Weights, numbers: range) -> list[UtteranceLayer]:
        return [_ConformerBlock(weights, f"encoder.layers.{number}") for number in numbers]

    def num_frames(self, samples: int) -> int:
        """An odd last fbank frame is dropped. transformers pads it to a pair, which it then masks."""
        return max(0, (samples - _WINDOW) // _MEL_HOP + 1) // 2

    def _embed(self, waves: Waves, packing: Packing) -> Tensor:
        return self.projection(self.norm(self._apart(self._fbank, waves, packing))).to(self.ops.activation_dtype)

    def _fbank(self, waves: Waves, packing: Packing) -> Tensor:
        """Pairs of log mel frames, with each bin at zero mean and unit variance over its utterance.

        It computes in float64, because normalising would magnify the rounding errors of a bin that is nearly empty.
        """
        mels = Packing((waves.lengths - _WINDOW) // _MEL_HOP + 1, packing.device)
        places = mels.rows(waves.starts, step=_MEL_HOP)[:, None] + torch.arange(_WINDOW, device=mels.device)
        x = waves.take(places).double() * 2**15
        x -= x.mean(1, keepdim=True)
        # The window starts at 0, so the first sample's predecessor does not matter.
        spectrum = torch.fft.rfft((x - _PREEMPHASIS * x.roll(1, 1)) * self.window, _FFT_SIZE)
        x = ((spectrum.real.square() + spectrum.imag.square()) @ self.filters).clamp_min(2**-23).log()
        counts = mels.repeat(mels.lengths)[:, None]
        x -= mels.sums(x)[mels.owners] / counts
        x /= (mels.sums(x.square())[mels.owners] / (counts - 1) + 1e-7).sqrt()
        in_pairs = Packing(2 * packing.lengths, packing.device).rows(mels.starts)
        return x.float().index_select(0, in_pairs).view(-1, 2 * _MEL_BINS)


def _mel_filters(rate: int) -> Tensor:
    """Kaldi's [frequencies, bins] filters, which are triangles on the mel scale."""
    mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / rate) / 700)
    edges, width = np.linspace(np.log1p(_LOWEST_HZ / 700), mels[-1], _MEL_BINS + 2, retstep=True)
    return torch.from_numpy(np.maximum(0, 1 - abs(mels[:, None] - edges[1:-1]) / width))
