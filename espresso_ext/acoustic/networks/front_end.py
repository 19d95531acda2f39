"""The convolutions over time and frequency that subsample the frames for an LSTM or a Transformer."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from espresso_ext.acoustic.networks.base import Config, real_frames
from espresso_ext.acoustic.options import option
from espresso_ext.runtime.errors import EspressoError


@dataclass(frozen=True)
class FrontEndConfig(Config):
    encoder_conv_channels: str = option("[64, 64, 128, 128]", "each convolution's channels, or None for no front end")
    encoder_conv_kernel_sizes: str = option("[(3, 3)] * 4", "each convolution's size in (time, frequency)")
    encoder_conv_strides: str = option(
        "[(1, 1), (2, 2), (1, 1), (2, 2)]", "each convolution's (time, frequency) stride"
    )


class FrontEnd(nn.Module):
    """If it has no layers, it returns the frames unchanged."""

    def __init__(self, config: FrontEndConfig, width: int, channels: int) -> None:
        super().__init__()
        channels = channels or width
        if width % channels:
            raise EspressoError(
                f"{width} features do not divide into {channels} channels.", "Check --feat-in-channels."
            )
        self.channels, self.convolutions, self.batchnorms = channels, nn.ModuleList(), nn.ModuleList()
        self.strides, bins, widths = list[int](), width // channels, config.each_layer("encoder_conv_channels")
        for i, outputs in enumerate(widths):
            names = ("encoder_conv_kernel_sizes", "encoder_conv_strides")
            kernel, stride = (_pair(config.each_layer(name, len(widths))[i]) for name in names)
            if not kernel[0] % 2:
                raise EspressoError(f"a convolution spans {kernel[0]} frames.", "Give odd --encoder-conv-kernel-sizes.")
            self.convolutions.append(
                nn.Conv2d(channels, outputs, kernel, stride, ((kernel[0] - 1) // 2, (kernel[1] - 1) // 2))
            )
            self.batchnorms.append(nn.BatchNorm2d(outputs))
            self.strides.append(stride[0])
            channels, bins = outputs, math.ceil((bins - 1 + kernel[1] % 2) / stride[1])
        self.width, self.stride = channels * bins, math.prod(self.strides)

    def lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.stride - 1) // self.stride

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Each layer's padding is zeroed, or it would leak into the last frames of the next."""
        if not self.strides:
            return x
        x = x.unflatten(2, (self.channels, -1)).transpose(1, 2).contiguous(memory_format=torch.channels_last)
        for conv, norm, stride in zip(self.convolutions, self.batchnorms, self.strides, strict=True):
            x, lengths = norm(conv(x)).relu(), (lengths + stride - 1) // stride
            x = x * real_frames(lengths, x[:, 0])[:, None]
        return x.transpose(1, 2).flatten(2)


def _pair(value: int | list[int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
