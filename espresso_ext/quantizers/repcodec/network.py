"""Running RepCodec's layers, in training and in tokenizing. Frames are [..., T, channels]."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.device import to_device
from espresso_ext.quantizers.outliers import Outliers
from espresso_ext.quantizers.repcodec.shape import Conv, Layers

Apply = Callable[[Conv, Tensor], Tensor]
"""Computes one convolution, with zero padding."""

INPUT_TENSORS = ("mean", "scale", "outlier_centre", "outlier_limit")
"""The last two are there only if the training frames had outliers."""


def network_input(tensors: Mapping[str, Tensor], frames: Tensor) -> Tensor:
    """The standardized frames. Outliers are clipped, since the convolutions would spread them to their neighbours."""
    if "outlier_limit" in tensors:
        frames = Outliers(tensors["outlier_centre"], tensors["outlier_limit"]).clip(frames)
    return (frames - tensors["mean"]) / tensors["scale"]


def forward(layers: Layers, apply: Apply, x: Tensor) -> Tensor:
    for first, *second in layers:
        x = x + apply(second[0], functional.elu(apply(first, functional.elu(x)))) if second else apply(first, x)
    return x


def forward_packed(layers: Layers, apply: Apply, x: Tensor, lengths: Sequence[int]) -> Tensor:
    """`forward` of the encoder, for [N, channels] utterances that lie end to end.

    The utterances are moved apart, and the gaps between them are set to zero again after every convolution. Each
    utterance therefore sees the same zero padding as it would alone.
    """
    stride, gap, output_lengths = 1, 0, np.asarray(lengths)
    for conv in (conv for layer in layers for conv in layer):
        gap = max(gap, conv.padding * stride)
        stride, output_lengths = stride * conv.stride, conv.output_length(output_lengths)
    # Every utterance starts on an even row in every layer, because the processor's kernels compute rows in pairs.
    unit = 2 * stride
    slots = unit * (-(np.asarray(lengths) // -unit) - gap // -unit)
    starts = slots.cumsum() - slots
    # For each row: its position in its utterance's slot, and the length of that utterance.
    position, length = to_device(
        np.stack([np.arange(slots.sum()) - starts.repeat(slots), np.repeat(lengths, slots)]), x.device
    )

    def apply_and_clear_gaps(conv: Conv, x: Tensor) -> Tensor:
        nonlocal position, length
        y = apply(conv, x)
        position, length = position[:: conv.stride] // conv.stride, conv.output_length(length[:: conv.stride])
        return y.masked_fill_((position >= length)[: len(y), None], 0)

    spaced = x.new_zeros(len(position), x.shape[1]).index_copy_(0, _rows(starts, np.asarray(lengths), x.device), x)
    y = forward(layers, apply_and_clear_gaps, spaced)
    return y[_rows(starts // stride, output_lengths.clip(0), x.device)]


def _rows(starts: np.ndarray, lengths: np.ndarray, device: torch.device) -> Tensor:
    """The indices of the runs of rows with these starts and lengths, one run after another."""
    return to_device(np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths), device)


def torch_conv(weights: dict[str, Tensor], conv: Conv, x: Tensor) -> Tensor:
    """Convolve [B, T, channels] frames. They are treated as a channels-last image of height 1, which avoids a copy."""
    image, weight = x[:, None].permute(0, 3, 1, 2), weights[f"{conv.name}.weight"][:, :, None]
    common = weight, weights.get(f"{conv.name}.bias"), (1, conv.stride), (0, conv.padding)
    if conv.transposed:
        y = functional.conv_transpose2d(image, *common, output_padding=(0, conv.stride % 2))
    else:
        y = functional.conv2d(image, *common, dilation=(1, conv.dilation))
    return y[:, :, 0].transpose(1, 2)
