"""The sizes and the order of RepCodec's layers (Huang, Meng and Ko, 2024).

Weights have the names that RepCodec's checkpoints give them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

_MAX_SIZE = 1 << 16


class Conv(NamedTuple):
    """One convolution over time."""

    name: str
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    bias: bool = False

    @property
    def transposed(self) -> bool:
        return self.name.endswith("deconv")

    @property
    def padding(self) -> int:
        return (self.stride + 1) // 2 if self.transposed else (self.kernel - 1) // 2 * self.dilation

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.inputs, self.outputs, self.kernel) if self.transposed else (self.outputs, self.inputs, self.kernel)

    def output_length(self, length: Any) -> Any:
        """The number of outputs for `length` inputs, which may be an array. It is below 1 if there are none."""
        return (length + 2 * self.padding - (self.kernel - 1) * self.dilation - 1) // self.stride + 1


Layers = list[list[Conv]]
"""Each entry is one convolution, or the two of a residual unit."""


@dataclass(frozen=True)
class Shape:
    """RepCodec's `model_params`, with its defaults."""

    input_channels: int = 768
    output_channels: int = 768
    encode_channels: int = 768
    decode_channels: int = 768
    code_dim: int = 768
    codebook_num: int = 1
    codebook_size: int = 1024
    bias: bool = True
    enc_ratios: Sequence[float] = (1, 1)
    dec_ratios: Sequence[float] = (1, 1)
    enc_strides: Sequence[int] = (1, 1)
    dec_strides: Sequence[int] = (1, 1)
    enc_block_dilations: Sequence[int] = (1, 1)
    dec_block_dilations: Sequence[int] = (1, 1)
    enc_kernel_size: int = 3
    dec_kernel_size: int = 3
    enc_block_kernel_size: int = 3
    dec_block_kernel_size: int = 3

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            kinds = (int, float) if "ratios" in each.name else (int,)
            values = value if each.name.endswith(("ratios", "strides", "dilations")) else [value]
            numbers = isinstance(values, list | tuple) and all(type(v) in kinds and 0 < v <= _MAX_SIZE for v in values)
            if not (isinstance(value, bool) if each.name == "bias" else numbers):
                raise ValueError(f"{each.name} cannot be {value!r}")
        if (len(self.enc_ratios), len(self.dec_ratios)) != (len(self.enc_strides), len(self.dec_strides)):
            raise ValueError("there must be as many ratios as strides")

    @classmethod
    def of_width(cls, dim: int, width: int, **rest: Any) -> "Shape":
        """The shape for frames of dimension `dim`, with `width` channels in every hidden layer."""
        return cls(dim, dim, width, width, width, **rest)

    @property
    def stride(self) -> int:
        return math.prod(self.enc_strides)

    def encoder(self) -> Layers:
        width = self.encode_channels
        layers = [[Conv("encoder.conv.conv", self.input_channels, width, self.enc_kernel_size)]]
        for i, (ratio, stride) in enumerate(zip(self.enc_ratios, self.enc_strides, strict=True)):
            block, after = f"encoder.conv_blocks.{i}", int(self.encode_channels * ratio)
            layers += _residual_units(block, width, self.enc_block_kernel_size, self.enc_block_dilations)
            layers.append([Conv(f"{block}.conv.conv", width, after, max(3, 2 * stride), stride, bias=self.bias)])
            width = after
        return [*layers, [Conv("projector.project.conv", width, self.code_dim, 3)]]

    def decoder(self) -> Layers:
        widths = [int(self.decode_channels * ratio) for ratio in [*self.dec_ratios, 1]]
        layers = [[Conv("decoder.conv1.conv", self.code_dim, widths[0], self.dec_kernel_size)]]
        for i, stride in enumerate(self.dec_strides):
            block, kind = f"decoder.conv_blocks.{i}", "conv" if stride == 1 else "deconv"
            layers.append(
                [Conv(f"{block}.conv.{kind}", widths[i], widths[i + 1], max(3, 2 * stride), stride, 1, self.bias)]
            )
            layers += _residual_units(block, widths[i + 1], self.dec_block_kernel_size, self.dec_block_dilations)
        return [*layers, [Conv("decoder.conv2.conv", widths[-1], self.output_channels, self.dec_kernel_size)]]

    def weights(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each weight of the convolutions."""
        convs = [conv for layer in self.encoder() + self.decoder() for conv in layer]
        biases = {f"{conv.name}.bias": (conv.outputs,) for conv in convs if conv.bias}
        return {**{f"{conv.name}.weight": conv.shape for conv in convs}, **biases}


def _residual_units(block: str, width: int, kernel: int, dilations: Sequence[int]) -> Iterator[list[Conv]]:
    for j, dilation in enumerate(dilations):
        unit = f"{block}.res_units.{j}"
        yield [Conv(f"{unit}.conv1.conv", width, width, kernel, 1, dilation), Conv(f"{unit}.conv2", width, width, 1)]
