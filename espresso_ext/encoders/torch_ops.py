"""The encoder's operations in torch: for CUDA, and for any processor on which they beat our own kernels.

Every back end has these methods. Frames go in and out as float32 [rows, channels], with utterances end to end.
The precision applies to the operands of matrix products; sums, norms and the residual stream stay in float32.
"""

import platform
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
UtteranceLayer = Callable[[Tensor, list[int]], Tensor]
"""Also takes the length of each utterance in the rows."""


class Linear(Protocol):
    def __call__(self, x: Tensor, add: Tensor | None = None) -> Tensor: ...


class TorchOps:
    name = "torch"

    def __init__(self, precision: str, device: torch.device) -> None:
        self.precision, self.device = precision, device
        self.dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        # On CUDA, large operations hide the cost of launching them.
        self.batch_frames = 8192 if device.type == "cuda" else 768
        self.chunk_frames = 2048 if device.type == "cuda" else 128

    def exact(self) -> "TorchOps":
        """The same back end in float32."""
        return TorchOps("fp32", self.device)

    def linear(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> Linear:
        """x W' + b, then GELU or the addition of `add`."""
        product = self._int8_product(weight, bias) if self.precision == "int8" else self._product(weight, bias)

        def apply(x: Tensor, add: Tensor | None = None) -> Tensor:
            y = product(x)
            return (functional.gelu(y) if gelu else y).float() if add is None else add + y

        return apply

    def conv(self, weight: Tensor, bias: Tensor, stride: int, gelu: bool) -> Layer:
        """A convolution over time without padding. Channels lie last, so each window is a stretch of memory."""
        _, channels, kernel = weight.shape
        linear = self.linear(weight.transpose(1, 2).flatten(1), bias, gelu)
        return lambda x: linear(x.flatten().unfold(0, kernel * channels, stride * channels))

    def norm(self, weight: Tensor, bias: Tensor, eps: float, gelu: bool = False) -> Layer:
        def apply(x: Tensor) -> Tensor:
            y = functional.layer_norm(x, weight.shape, weight, bias, eps)
            return functional.gelu(y) if gelu else y

        return apply

    def positional(self, weight: Tensor, bias: Tensor) -> UtteranceLayer:
        """x + GELU(grouped convolution of x), each utterance padded with zeros."""
        weight, bias = weight.to(self.dtype), bias.to(self.dtype)
        channels, width, kernel = weight.shape

        def apply(x: Tensor, lengths: list[int]) -> Tensor:
            # Half a kernel of zeros between the utterances lets one convolution serve them all.
            half = kernel // 2
            gaps = torch.repeat_interleave(torch.arange(len(lengths)) * half, torch.tensor(lengths))
            rows = (torch.arange(len(x)) + gaps).to(x.device)
            spaced = x.new_zeros(len(x) + half * (len(lengths) - 1), channels).index_copy_(0, rows, x)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                y = functional.conv1d(spaced.T[None].to(self.dtype), weight, bias, 1, half, 1, channels // width)
            return x + functional.gelu(y[0].T[rows].float())

        return apply

    def attention(self, qkv: Tensor, lengths: list[int], heads: int) -> Tensor:
        """[rows, 3 D] to [rows, D], each utterance attending to itself."""
        parts = []
        for part in qkv.to(self.dtype).split(lengths):
            query, key, value = part.view(1, len(part), 3, heads, -1).permute(2, 0, 3, 1, 4)
            parts.append(functional.scaled_dot_product_attention(query, key, value)[0].transpose(0, 1).flatten(1))
        return torch.cat(parts).float()

    def _product(self, weight: Tensor, bias: Tensor) -> Layer:
        weight, bias = weight.to(self.dtype).contiguous(), bias.to(self.dtype)
        onednn = self.device.type == "cpu" and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
        if onednn and (self.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, self.batch_frames)
            multiply = torch.ops.mkldnn._linear_pointwise
            return lambda x: multiply(x.to(self.dtype).contiguous(), packed, bias, "none", [], "")
        return lambda x: functional.linear(x.to(self.dtype), weight, bias)

    def _int8_product(self, weight: Tensor, bias: Tensor) -> Layer:
        """Each row has its own range, so that a frame does not depend on its neighbours."""
        # Without VNNI, oneDNN's byte products saturate and give wrong sums with no error.
        largest = torch.full((32, 64), 127, dtype=torch.int8, device=self.device)
        if (torch._int_mm(largest, largest.T) != 64 * 127 * 127).any():
            return self._product(weight, bias)
        integers, weight_step = quantize_rows(rotate(weight))

        def product(x: Tensor) -> Tensor:
            rows, step = quantize_rows(rotate(x))
            sums = torch._int_mm(functional.pad(rows, (0, 0, 0, max(0, 32 - len(x)))), integers.T)  # CUDA's minimum
            return torch.addcmul(bias, sums[: len(x)] * weight_step, step[:, None])

        return product


def rotate(matrix: Tensor) -> Tensor:
    """Mix each 256 columns, 16 at a time, by a Hadamard matrix.

    Rotating both operands leaves their product as it is, and spreads out the few large values that would otherwise
    set a row's int8 step.
    """
    pair = matrix.new_tensor([[1, 1], [1, -1]])
    hadamard = pair.kron(pair).kron(pair).kron(pair) / 4
    whole = matrix.shape[1] // 256 * 256
    mixed = hadamard @ matrix[:, :whole].unflatten(1, (whole // 256, 16, 16))
    return torch.cat([mixed.flatten(1), matrix[:, whole:]], 1)


def quantize_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Integers in [-127, 127], and each row's step."""
    step = matrix.abs().amax(1).clamp_min(1e-30) / 127
    return (matrix / step[:, None]).round_().to(torch.int8), step
