"""A time-delay neural network."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from espresso_ext.acoustic.networks.base import Compiled, Config, Ends, Network, real_frames
from espresso_ext.acoustic.options import option
from espresso_ext.compute.torch_ops import Layer, TorchOps
from espresso_ext.compute.training_ops import dropout
from espresso_ext.runtime.errors import EspressoError

_MAX_TABLE = 1 << 24
"""The most values in the look-up table that replaces the first layer when the inputs are tokens."""


@dataclass(frozen=True)
class TdnnConfig(Config):
    num_layers: int | None = option(None, "the number of layers; by default, the length of the lists below")
    hidden_sizes: str = option("640", "a width for all layers, or a list of them")
    kernel_sizes: str = option("[5, 3, 3, 3, 3]", "a size for all layers, or a list")
    strides: str = option("1", "a stride for all layers, or a list")
    dilations: str = option("[1, 1, 1, 3, 3]", "a dilation for all layers, or a list")
    residual: bool = option(False, "add residual connections to the layers after the first that do not subsample")
    dropout: float = option(0.0, "the default of --dropout-in and --dropout-out")
    dropout_in: float | None = option(None, "the dropout on the features")
    dropout_out: float | None = option(None, "the dropout after each layer")


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, dilation: int, residual: bool) -> None:
        super().__init__()
        self.stride, self.dilation, self.reach = stride, dilation, dilation * (kernel - 1)
        self.padding, self.residual = self.reach // 2, residual and stride == 1 and self.reach % 2 == 0
        if self.residual and inputs != outputs:
            raise EspressoError(f"a residual layer cannot go from width {inputs} to {outputs}.", "Give equal widths.")
        self.tdnn = nn.Conv1d(inputs, outputs, kernel, stride, self.padding, dilation)
        self.bn = nn.BatchNorm1d(outputs)

    def lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - self.reach % 2 + self.stride - 1) // self.stride

    def forward(self, x: Tensor) -> Tensor:
        """Takes [B, T, channels]. Treating it as a channels-last image of height 1 avoids a transposed copy."""
        conv, image = self.tdnn, x[:, None].permute(0, 3, 1, 2)
        y = functional.conv2d(
            image, conv.weight[:, :, None], conv.bias, (1, self.stride), (0, self.padding), (1, self.dilation)
        )
        y = y[:, :, 0].transpose(1, 2)
        return functional.relu(self.bn(y.flatten(0, 1))).view(y.shape)


class Tdnn(Network):
    names = ("speech_tdnn", "speech_tdnn_wsj")
    Config = TdnnConfig
    SORTED_BATCHES = 1

    def __init__(self, config: TdnnConfig, ends: Ends) -> None:
        super().__init__(config, ends)
        names = ("hidden_sizes", "kernel_sizes", "strides", "dilations")
        count = config.num_layers or max(len(config.each_layer(name)) for name in names)
        widths, *shapes = (config.each_layer(name, count) for name in names)
        layers = enumerate(zip([self.width, *widths[:-1]], widths, *shapes, strict=True))
        self.layers = [_Layer(*sizes, residual=config.residual and i > 0) for i, sizes in layers]  # type: ignore[misc]
        self.tdnn = nn.ModuleList(self.layers)
        self._add_output(list(zip(widths, accumulate(shapes[1], mul), strict=True)))

    def hidden_lengths(self, lengths: Tensor) -> Tensor:
        for layer in self.layers:
            lengths = layer.lengths(lengths)
        return lengths

    def _hidden(self, x: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        config = self.config
        before, after = (config.dropout if each is None else each for each in (config.dropout_in, config.dropout_out))
        x = dropout(x, before, self.training)
        for layer in self.layers:
            y, lengths = dropout(layer(x), after, self.training), layer.lengths(lengths)
            x = (x + y if layer.residual else y) * real_frames(lengths, y)
            yield x

    def compiled(self, ops: TorchOps) -> Compiled:
        """Utterances lie end to end, separated by a few rows of zeros. Batch norms are folded into the convolutions.

        The layout is worked out on the host, so nothing waits for a GPU.
        """
        network = copy.deepcopy(self).eval().requires_grad_(False).to(ops.device)
        convs, stride, gap, first = list[Layer](), 1, 0, network.layers[0].tdnn
        rows = self.ends.codebook_size * self.ends.input_dim
        looks_up = 0 < rows * first.out_channels * first.kernel_size[0] <= _MAX_TABLE
        for layer in network.layers:
            fused = fuse_conv_bn_eval(layer.tdnn, layer.bn)
            assert fused.bias is not None
            if looks_up and not convs:
                convs.append(_token_convolution(fused, network.embedding.weight))
            else:
                convs.append(ops.conv(fused.weight, fused.bias, layer.stride, False, layer.dilation))
            stride, gap = stride * layer.stride, max(gap, stride * (layer.reach - layer.padding))
        output = ops.linear(network.fc_out.weight, network.fc_out.bias)

        def run(inputs: list[Tensor]) -> list[Tensor]:
            lengths = torch.tensor([len(each) for each in inputs])
            counts, slots = self.output_lengths(lengths).tolist(), (lengths + gap + stride - 1) // stride * stride
            joined = torch.cat(inputs).to(ops.device, non_blocking=True)
            frames = self._rows(joined) + 1 if looks_up else network._embed(joined)
            x = frames.new_zeros(int(slots.sum()), frames.shape[1])
            x.index_copy_(0, _row_numbers(_within(slots, lengths), ops.device), frames)
            for layer, conv in zip(self.layers, convs, strict=True):
                y = conv(functional.pad(x, (0, 0, layer.padding, layer.reach - layer.padding))).relu_()
                slots, lengths = slots // layer.stride, layer.lengths(lengths)
                gaps = _row_numbers(~_within(slots, lengths), ops.device)
                x = (y.add_(x) if layer.residual else y).index_fill_(0, gaps, 0)
            parts = output(x).view(-1, self.ends.num_pdfs).split((slots * self.upsample).tolist())
            return [part[:count] for part, count in zip(parts, counts, strict=True)]

        return run


def _token_convolution(conv: nn.Conv1d, embedding: Tensor) -> Layer:
    """The embedding and the first convolution as one table look-up. It takes embedding rows plus 1, and 0 for gaps."""
    (kernel,), (stride,), (dilation,) = conv.kernel_size, conv.stride, conv.dilation
    table = torch.einsum("re,oek->rko", functional.pad(embedding, (0, 0, 1, 0)), conv.weight).flatten(0, 1).contiguous()
    taps, bias = torch.arange(kernel, device=table.device), conv.bias
    assert bias is not None

    def apply(rows: Tensor) -> Tensor:
        windows = rows.unfold(0, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
        return functional.embedding_bag((windows * kernel + taps).flatten(1), table, mode="sum").add_(bias)

    return apply


def _row_numbers(mask: Tensor, device: torch.device) -> Tensor:
    return mask.nonzero()[:, 0].to(device, non_blocking=True)


def _within(slots: Tensor, lengths: Tensor) -> Tensor:
    """Which rows are real frames, when each utterance has `slots` rows and fills the first `lengths` of them."""
    ends = (slots.cumsum(0) - slots + lengths).repeat_interleave(slots)
    return torch.arange(len(ends)) < ends
