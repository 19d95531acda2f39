"""The back end on our own C kernels, for x86-64 processors. Shapes that the kernels lack are left to torch."""

import ctypes
import threading
import weakref
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute import kernels
from espresso_ext.compute.attention import Bias, PositionBias, RelativeKeys
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import Layer, Linear, TorchOps, UtteranceLayer

_MAX_INPUTS = 16384  # MAX_K in matmul.h
_GELU, _SWISH = 1, 2  # The activations in simd.h
_WIDE = 384
"""With at least this many channels, Winograd's convolution saves more in products than it costs in additions."""


class _Buffers(threading.local):
    """A thread's pool of memory for layer outputs. Fresh pages for each output would cost a tenth of the time."""

    def __init__(self) -> None:
        self.free: list[np.ndarray] = []

    def empty(self, rows: int, columns: int) -> Tensor:
        size = rows * columns
        fits = [i for i, buffer in enumerate(self.free) if size <= len(buffer)]
        if fits:
            buffer = self.free.pop(min(fits, key=lambda i: len(self.free[i])))
        else:
            del self.free[-1:]  # Otherwise ever longer utterances would leave many unused small buffers.
            buffer = _aligned(size + size // 4)
        view = buffer[:size].reshape(rows, columns)
        weakref.finalize(view, self.free.append, buffer)
        return torch.from_numpy(view)


def _aligned(size: int) -> np.ndarray:
    """An array of floats that starts on a cache line. It comes from numpy, which asks for huge pages."""
    raw = np.empty(size + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][:size]


@cache
def _openmp() -> list[Any]:
    """The functions with which one utterance's products are shared among torch's threads, if torch has OpenMP."""
    torch_library = ctypes.CDLL(torch._C.__file__)
    names = ("GOMP_parallel", "omp_get_max_threads", "omp_get_num_threads", "omp_get_thread_num")
    functions = [getattr(torch_library, name, None) for name in names]
    return functions if all(functions) else []


class _KernelMatrix:
    """A weight matrix in the kernels' layout. ctypes passes it to them as a pointer."""

    def __init__(self, library: ctypes.CDLL, weight: Tensor, bias: Tensor | None) -> None:
        weight = weight.contiguous()
        self.outputs, inputs = weight.shape
        self._panels = _aligned(library.matrix_words(self.outputs, inputs))
        self._vectors = torch.zeros(3, self.outputs)
        if bias is not None:
            self._vectors[0] = bias
        vectors = (each.data_ptr() for each in self._vectors)
        self._as_parameter_ = ctypes.pointer(kernels.Matrix(self.outputs, inputs, self._panels.ctypes.data, *vectors))
        library.pack_matrix(self, weight.data_ptr())


class NativeOps(TorchOps):
    name = "native"
    packs_samples = False  # One utterance at a time stays in cache, and gives the same bits in any batch.
    _buffers = _Buffers()

    def __init__(self, precision: str) -> None:
        super().__init__(precision, torch.device("cpu"))
        self.precision, self.activation_dtype, self.batch_frames = precision, torch.float32, 1000
        cpu = kernels.target_cpu()
        library = kernels.load(precision, cpu)
        # Attention and the positional convolution have no int8 form, so they use the fastest float kernels.
        floats = library if precision != "int8" else kernels.load("bf16", cpu) or kernels.load("fp32", cpu)
        assert library and floats
        self._library, self._floats = library, floats
        if functions := _openmp():
            library.use_openmp(*functions)

    @staticmethod
    def supports(precision: str) -> bool:
        return precision in kernels.PRECISIONS and all(
            kernels.load(each, kernels.target_cpu()) for each in {"fp32", precision}
        )

    def exact(self) -> "NativeOps":
        return NativeOps("fp32")

    def linear(self, weight: Tensor, bias: Tensor, gelu: bool = False, swish: bool = False) -> Linear:
        if weight.shape[1] > _MAX_INPUTS:
            return super().linear(weight, bias, gelu, swish)
        packed, activation = self._pack(weight, bias), _SWISH if swish else _GELU * gelu

        def apply(x: Tensor, add: Tensor | None = None) -> Tensor:
            y = self._buffers.empty(rows := x.shape[0], packed.outputs)
            if not rows:
                return y
            x = x if x.stride(1) == 1 else x.contiguous()
            residual = None if add is None else add.data_ptr()
            self._library.linear(packed, rows, x.data_ptr(), x.stride(0), residual, y.data_ptr(), activation)
            return y

        return apply

    def conv(self, weight: Tensor, bias: Tensor, stride: int, gelu: bool, dilation: int = 1) -> Layer:
        outputs, channels, kernel = weight.shape
        if (kernel, stride, dilation, gelu) == (3, 1, 1, False) and min(outputs, channels) >= _WIDE:
            return self._winograd(weight, bias)
        if (kernel, stride, dilation) != (3, 2, 1) or channels % 16 or 2 * channels > _MAX_INPUTS:
            return self._conv_by_windows(weight, bias, stride, gelu, dilation)
        taps = weight.transpose(1, 2)
        whole = self._pack(taps.sum(1), bias)
        early, late = (self._pack(pair.flatten(1), None) for pair in (taps[:, :2], taps[:, 1:]))

        def apply(x: Tensor) -> Tensor:
            x, y = x.contiguous(), self._buffers.empty((len(x) - 1) // 2, outputs)
            self._library.conv_3_2(whole, early, late, len(y), x.data_ptr(), y.data_ptr(), gelu)
            return y

        return apply

    def norm(self, weight: Tensor, bias: Tensor, eps: float, gelu: bool = False, swish: bool = False) -> Layer:
        activation = _SWISH if swish else _GELU * gelu

        def apply(x: Tensor) -> Tensor:
            y = self._buffers.empty(*x.shape)
            self._library.layer_norm(
                *x.shape, x.data_ptr(), weight.data_ptr(), bias.data_ptr(), eps, y.data_ptr(), activation
            )
            return y

        return apply

    def positional(self, weight: Tensor, bias: Tensor, bare: bool = False) -> UtteranceLayer:
        channels, width, taps = weight.shape
        if width % 2:
            return super().positional(weight, bias, bare)
        pairs = zip(weight.transpose(1, 2).flatten(1).split(width), bias.split(width), strict=True)
        groups = [_KernelMatrix(self._floats, *pair) for pair in pairs]

        def apply(x: Tensor, packing: Packing) -> Tensor:
            lengths = packing.lengths.tolist()
            y, scratch = self._buffers.empty(*x.shape), self._buffers.empty(packing.longest + taps + 32, width)
            for number, group in enumerate(groups):
                at = 4 * number * width
                for length in lengths:
                    self._floats.positional(
                        group, length, x.data_ptr() + at, y.data_ptr() + at, channels, scratch.data_ptr(), bare
                    )
                    at += 4 * length * channels
            return y

        return apply

    def gated_conv(self, weight: Tensor) -> UtteranceLayer:
        channels, _, taps = weight.shape
        by_tap = weight[:, 0].T.contiguous()

        def apply(x: Tensor, packing: Packing) -> Tensor:
            y = self._buffers.empty(len(x), channels)
            scratch = self._buffers.empty(packing.longest + taps + 8, channels + 16)
            for row, length in zip(packing.starts.tolist(), packing.lengths.tolist(), strict=True):
                pointers = (each.data_ptr() for each in (by_tap, x[row], y[row], scratch))
                self._library.gated_conv(length, channels, taps, *pointers)
            return y

        return apply

    def attention(self, qkv: Tensor, packing: Packing, heads: int, bias: Bias | None = None) -> Tensor:
        y = self._buffers.empty(len(qkv), qkv.shape[1] // 3)
        size, distances, count, left = y.shape[1] // heads, None, 0, 0
        if isinstance(bias, RelativeKeys):
            distances, count, left = _KernelMatrix(self._floats, bias.table, None), len(bias.table), bias.left
        scratch = self._buffers.empty(1, self._floats.attention_words(packing.longest, size, count))
        for row, length in zip(packing.starts.tolist(), packing.lengths.tolist(), strict=True):
            biases: tuple[Tensor | None, ...] = (None, None)
            if isinstance(bias, PositionBias):
                biases = bias.gates[row:].contiguous(), bias.by_distance(length).contiguous()
            pointers = (None if each is None else each.data_ptr() for each in (qkv[row], y[row], scratch, *biases))
            self._floats.attention(length, heads, size, *pointers, distances, left)
        return y

    def _winograd(self, weight: Tensor, bias: Tensor) -> Layer:
        """A convolution of width 3 in four products for two outputs, instead of six (Lavin and Gray, 2016)."""
        (a, b, c), zeros = weight.unbind(2), torch.zeros_like(bias)
        first, last = self.linear(a, bias), self.linear(c, bias)
        shared, opposed = self.linear((a + b + c) / 2, zeros), self.linear((a - b + c) / 2, zeros)

        def apply(x: Tensor) -> Tensor:
            x0, x1, x2, x3 = (functional.pad(x, (0, 0, 0, 1)) if len(x) % 2 else x).unfold(0, 4, 2).unbind(2)
            both, apart = shared(x1 + x2), opposed(x2 - x1)
            pairs = first(x0 - x2, add=both + apart), last(x3 - x1, add=both - apart)
            return torch.stack(pairs, 1).flatten(0, 1)[: len(x) - 2]

        return apply

    def _pack(self, weight: Tensor, bias: Tensor | None) -> _KernelMatrix:
        return _KernelMatrix(self._library, weight, bias)
