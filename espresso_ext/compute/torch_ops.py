"""The back end in plain torch: for GPUs, and for processors on which our C kernels do not run or are slower.

Every back end has these methods. They take and give [rows, channels] tensors, with the utterances end to end.
The precision applies to the operands of matrix products. Float32 input gives float32 output. On this back end, input
in the precision's own dtype stays in it, which halves the memory traffic of a bf16 model.
It calls no cuDNN and no torch.compile, so a new batch shape needs no planning or compiling.
"""

import platform
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.attention import Bias, attend
from espresso_ext.compute.packing import Packing

Layer = Callable[[Tensor], Tensor]
UtteranceLayer = Callable[[Tensor, Packing], Tensor]
"""A layer that has to know where each utterance lies in the rows."""

_BLOCK = 8
"""The positional convolution computes this many consecutive frames in one row of a matrix product."""


class Linear(Protocol):
    def __call__(self, x: Tensor, add: Tensor | None = None) -> Tensor: ...


class TorchOps:
    name = "torch"
    packs_samples = True
    """Whether an encoder's front end takes a whole batch at once, rather than one utterance at a time."""

    def __init__(self, precision: str, device: torch.device) -> None:
        if precision == "int8":  # Only our C kernels have it. In torch's unfused operations it is slower than bf16.
            precision = "bf16" if card_has_bf16(device) else "fp32"
        self.precision, self.device = precision, device
        self.dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)
        """The dtype of the products' operands."""
        self.activation_dtype = self.dtype
        """The dtype in which an encoder passes frames from layer to layer."""
        self.batch_frames = 768 if device.type == "cpu" else 8192
        """The frames in a batch. On a GPU, large operations hide the cost of launching them."""
        self.chunk_values = 1 << 26 if device.type == "cpu" else 1 << 29
        """An intermediate tensor that would hold more values than this is computed in chunks."""

    def exact(self) -> "TorchOps":
        """The same back end in float32."""
        return TorchOps("fp32", self.device)

    def linear(self, weight: Tensor, bias: Tensor, gelu: bool = False, swish: bool = False) -> Linear:
        """x W' + b, followed by GELU, by Swish or by the addition of `add`."""
        if gelu and self.device.type == "cuda" and self.dtype != torch.float32:
            product, gelu = self._product_with_gelu(weight, bias), False
        else:
            product = self._product(weight, bias)

        def apply(x: Tensor, add: Tensor | None = None) -> Tensor:
            y = product(x)
            return self._finish(y, x, gelu, swish) if add is None else add + y

        return apply

    def conv(self, weight: Tensor, bias: Tensor, stride: int, gelu: bool, dilation: int = 1) -> Layer:
        """A convolution over time without padding. `weight` is [outputs, channels, kernel]."""
        if (weight.shape[2], stride, dilation) != (3, 2, 1):
            return self._conv_by_windows(weight, bias, stride, gelu, dilation)
        # These windows overlap, so one product would have to copy them. Two products can read them in place.
        taps, bias = weight.to(self.dtype).transpose(1, 2), bias.to(self.dtype)
        first_two, third = taps[:, :2].flatten(1).contiguous().T, taps[:, 2].contiguous().T

        def apply(x: Tensor) -> Tensor:
            rows, outputs = x.to(self.dtype).contiguous(), (len(x) - 1) // 2
            pairs = rows[: 2 * outputs].view(outputs, len(first_two))
            return self._finish(torch.addmm(bias, pairs, first_two).addmm_(rows[2::2], third), x, gelu)

        return apply

    def norm(self, weight: Tensor, bias: Tensor, eps: float, gelu: bool = False, swish: bool = False) -> Layer:
        """Layer normalisation, optionally followed by GELU or Swish."""
        parameters = {dtype: (weight.to(dtype), bias.to(dtype)) for dtype in (torch.float32, self.dtype)}
        return lambda x: self._finish(functional.layer_norm(x, weight.shape, *parameters[x.dtype], eps), x, gelu, swish)

    def positional(self, weight: Tensor, bias: Tensor, bare: bool = False) -> UtteranceLayer:
        """x + GELU(a grouped convolution of x), or the `bare` convolution. Each utterance is padded with zeros.

        The convolution is a batched matrix product, so that cuDNN has nothing to plan for a new length. A row of the
        product holds `_BLOCK` consecutive frames, whose windows are nearly the same and are copied only once.
        """
        channels, width, kernel = weight.shape
        groups, half, span = channels // width, kernel // 2, kernel + _BLOCK - 1
        taps = weight.to(self.dtype).view(groups, width, width, kernel).permute(0, 3, 2, 1)  # [G, kernel, in, out]
        shifted = [functional.pad(taps, (0, 0, 0, 0, shift, _BLOCK - 1 - shift)) for shift in range(_BLOCK)]
        matrices = torch.cat(shifted, 3).flatten(1, 2)
        bias = bias.to(self.dtype).view(groups, 1, width).repeat(1, 1, _BLOCK)
        blocks_at_once = max(1, self.chunk_values // (span * channels))

        def apply(x: Tensor, packing: Packing) -> Tensor:
            layout = packing.spaced(half + _BLOCK, _BLOCK)
            rows = packing.rows(layout.starts)
            spaced = x.new_zeros(groups, layout.total + kernel - 1, width, dtype=self.dtype)
            spaced.index_copy_(1, rows + half, x.to(self.dtype).view(-1, groups, width).transpose(0, 1))
            windows = spaced.flatten(1).unfold(1, span * width, _BLOCK * width)
            y = join([torch.baddbmm(bias, each.contiguous(), matrices) for each in windows.split(blocks_at_once, 1)], 1)
            y = y.view(groups, -1, width).transpose(0, 1).index_select(0, rows).flatten(1).to(x.dtype)
            return y if bare else x + functional.gelu(y)

        return apply

    def gated_conv(self, weight: Tensor) -> UtteranceLayer:
        """A gated linear unit, and then a causal depthwise convolution. `weight` is [channels, 1, kernel]."""
        centred = functional.pad(weight, (0, weight.shape[2] - 1))
        conv = self.positional(centred, weight.new_zeros(len(weight)), bare=True)
        return lambda x, packing: conv(functional.glu(x), packing)

    def attention(self, qkv: Tensor, packing: Packing, heads: int, bias: Bias | None = None) -> Tensor:
        """From [rows, 3 D] queries, keys and values to [rows, D]. Each utterance attends only to itself."""
        by_head = qkv.to(self.dtype).unflatten(1, (3, heads, -1))
        return attend(by_head, packing, bias, self.chunk_values).flatten(1).to(qkv.dtype)

    def _finish(self, y: Tensor, x: Tensor, gelu: bool, swish: bool = False) -> Tensor:
        """Apply any activation in place, and give `y` the dtype that follows from the layer's input `x`."""
        y = functional.silu(y, inplace=True) if swish else torch.ops.aten.gelu_(y) if gelu else y
        return y.to(torch.promote_types(x.dtype, self.dtype))

    def _conv_by_windows(self, weight: Tensor, bias: Tensor, stride: int, gelu: bool, dilation: int) -> Layer:
        """A linear layer on each window. With the channels last, an undilated window is a run of adjacent values."""
        span = (weight.shape[2] - 1) * dilation + 1
        linear = self.linear(weight.transpose(1, 2).flatten(1), bias, gelu)
        return lambda x: linear(x.contiguous().unfold(0, span, stride)[..., ::dilation].transpose(1, 2).flatten(1))

    def _product(self, weight: Tensor, bias: Tensor) -> Layer:
        weight, bias = weight.to(self.dtype).contiguous(), bias.to(self.dtype)
        onednn = self.device.type == "cpu" and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
        bf16 = self.dtype == torch.bfloat16 and onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        if bf16 or (onednn and self.dtype == torch.float32):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, self.batch_frames)
            multiply = torch.ops.mkldnn._linear_pointwise
            return lambda x: multiply(x.to(self.dtype).contiguous(), packed, bias, "none", [], "")
        return lambda x: functional.linear(x.to(self.dtype), weight, bias)

    def _product_with_gelu(self, weight: Tensor, bias: Tensor) -> Layer:
        """cuBLAS applies GELU inside the product. It uses the tanh form, which is within 5e-4 of the exact one."""
        matrix, bias = weight.to(self.dtype).contiguous().T, bias.to(self.dtype)
        return lambda x: torch._addmm_activation(bias, x.to(self.dtype), matrix, use_gelu=True)


class BackEndLinear(torch.nn.Module):
    """It takes the place of a model's linear layer, and runs on a back end."""

    def __init__(self, ops: TorchOps, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._product = ops.linear(weight.detach(), weight.new_zeros(len(weight)) if bias is None else bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x.flatten(0, -2).contiguous()).unflatten(0, x.shape[:-1])


def join(parts: list[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, which does not copy a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def card_has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
