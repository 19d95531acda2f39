"""The operations that the models need, in torch: for CUDA, and wherever they beat our own kernels.

Every back end has these methods. Frames go in and out as float32 [rows, channels], with utterances end to end.
The precision applies to the operands of matrix products; sums, norms and the residual stream stay in float32.
"""

import platform
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
UtteranceLayer = Callable[[Tensor, list[int]], Tensor]
"""Also takes the length of each utterance in the rows."""
Passes = list[tuple[int, list[int]]]
"""For each pass of a search, its beam and the order in which it visits the codebooks."""

_BIASED_QUERIES = 512


class PositionBias(NamedTuple):
    """WavLM's addition to attention's scores: the query's gate times a value for the distance to the key."""

    gates: Tensor
    """[rows, heads]"""
    by_distance: Callable[[int], Tensor]
    """For T frames, [heads, 2 T - 1] values for the distances from 1 - T up."""


class Hmm(NamedTuple):
    """A graph whose arcs each take one frame. Weights are float64 probabilities."""

    arcs: Tensor
    """int32 [arcs, 3]: from, to and pdf."""
    weights: Tensor
    start: Tensor
    final: Tensor
    leak: Tensor
    """Before each frame and at the end, every state may also jump to each state with this weight."""


class Linear(Protocol):
    def __call__(self, x: Tensor, add: Tensor | None = None) -> Tensor: ...


class TorchOps:
    name = "torch"
    hmm_batch = 1024
    """The most utterances that `forward_backward` takes."""

    def __init__(self, precision: str, device: torch.device) -> None:
        if precision == "int8" and _saturates(device):
            precision = "fp32"
        self.precision, self.device = precision, device
        self.dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)
        if (
            device.type == "cuda"
        ):  # cuDNN plans its attention anew for each length, which takes far longer than running it.
            torch.backends.cuda.enable_cudnn_sdp(False)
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

    def conv(self, weight: Tensor, bias: Tensor, stride: int, gelu: bool, dilation: int = 1) -> Layer:
        """A convolution over time without padding. Channels lie last, so an undilated window needs no copy."""
        span = (weight.shape[2] - 1) * dilation + 1
        linear = self.linear(weight.transpose(1, 2).flatten(1), bias, gelu)
        return lambda x: linear(x.contiguous().unfold(0, span, stride)[..., ::dilation].transpose(1, 2).flatten(1))

    def norm(self, weight: Tensor, bias: Tensor, eps: float, gelu: bool = False) -> Layer:
        def apply(x: Tensor) -> Tensor:
            y = functional.layer_norm(x, weight.shape, weight, bias, eps)
            return functional.gelu(y) if gelu else y

        return apply

    def positional(self, weight: Tensor, bias: Tensor, bare: bool = False) -> UtteranceLayer:
        """x + GELU(grouped convolution of x), or the `bare` convolution, each utterance padded with zeros."""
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
            y = y[0].T[rows].float()
            return y if bare else x + functional.gelu(y)

        return apply

    def attention(self, qkv: Tensor, lengths: list[int], heads: int, bias: PositionBias | None = None) -> Tensor:
        """[rows, 3 D] to [rows, D], each utterance attending to itself."""
        parts, row = [], 0
        for part in qkv.to(self.dtype).split(lengths):
            queries, key, value = part.view(1, len(part), 3, heads, -1).permute(2, 0, 3, 1, 4)
            by_key, first = bias.by_distance(len(part)).unfold(1, len(part), 1) if bias else part, row
            # A bias is a score for every query and key, so it is made for a few queries at a time.
            for query in queries.split(_BIASED_QUERIES if bias else len(part), 2):
                rows, mask = torch.arange(row, row + query.shape[2], device=qkv.device), None
                if bias:
                    mask = (bias.gates[rows].T[..., None] * by_key[:, first - 1 - rows]).to(self.dtype)[None]
                mixed = functional.scaled_dot_product_attention(query, key, value, mask)
                parts.append(mixed[0].transpose(0, 1).flatten(1))
                row += len(rows)
        return torch.cat(parts).float()

    def argmin(self, scores: Tensor) -> Tensor:
        """The first lowest column of each row."""
        return scores.argmin(1)

    def search(self, unary: Tensor, tables: Tensor, passes: Passes, start: Tensor) -> Tensor:
        """[rows, C] codes with a low sum of their scores in `unary` [rows, C K] and of their pairs' in `tables`.

        tables[c, K b + j, k] is the score of code j of codebook b with code k of codebook c. It is 0 if b is c, and
        so is the last row. A pass is a beam search that picks each codebook's code again, while those that it has
        not reached keep theirs, so it never raises the sum. `start` has -1 where there is no code yet.
        """
        books, rows, size = tables.shape
        none, offsets = rows - 1, size * torch.arange(books, device=unary.device)
        paths, costs = torch.where(start < 0, none, start + offsets)[:, None], unary.new_zeros(len(start), 1)
        for beam, order in passes:
            for book in order:
                pairs = functional.embedding_bag(paths.flatten(0, 1), tables[book], mode="sum")
                scores = pairs.view(*costs.shape, size) + unary[:, None, book * size : (book + 1) * size]
                held = paths[..., book, None]
                scores += costs[..., None] - torch.where(held == none, 0, scores.gather(2, held % size))
                width = 1 if book == order[-1] else min(beam, costs.shape[1] * size)
                costs, best = scores.flatten(1).topk(width, largest=False)
                paths = paths.take_along_dim(best[..., None] // size, 1)
                paths[..., book] = book * size + best % size
        return paths[:, 0] - offsets

    def forward_backward(self, hmm: Hmm, likelihoods: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """For float64 [B, T, pdfs] likelihoods, the log of the sum over all paths, and each pdf's posterior."""
        likelihoods, lengths = likelihoods.permute(1, 2, 0).contiguous(), lengths.to(self.device)
        (sources, targets, pdfs), weights, leak = hmm.arcs.T, hmm.weights[:, None], hmm.leak[:, None]
        alphas, scales, alpha = [], [], hmm.start[:, None].repeat(1, len(lengths))
        for t in range(len(likelihoods) + 1):
            alpha = alpha + leak * alpha.sum(0)
            scales.append(alpha.sum(0).clamp_min(1e-300))
            alphas.append(alpha / scales[t])
            if t < len(likelihoods):
                alpha = torch.zeros_like(alpha).index_add_(
                    0, targets, alphas[t][sources] * weights * likelihoods[t][pdfs]
                )
        ends = torch.stack([hmm.final @ each for each in alphas]).gather(0, lengths[None])[0]
        beta, posteriors = torch.zeros_like(alpha), torch.zeros_like(likelihoods)
        for t in range(len(likelihoods), 0, -1):
            beta += hmm.final[:, None] * torch.where(lengths == t, 1 / ends, 0)
            beta *= alphas[t] > 1e-300  # The beta of a state that nothing reaches has no bound.
            flow = weights * likelihoods[t - 1][pdfs] * ((beta + (leak * beta).sum(0)) / scales[t])[targets]
            posteriors[t - 1].index_add_(0, pdfs, flow * alphas[t - 1][sources])
            beta = torch.zeros_like(beta).index_add_(0, sources, flow)
        return log_totals(torch.stack(scales), ends, lengths), posteriors.permute(2, 0, 1)

    def _product(self, weight: Tensor, bias: Tensor) -> Layer:
        weight, bias = weight.to(self.dtype).contiguous(), bias.to(self.dtype)
        onednn = self.device.type == "cpu" and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
        bf16 = self.dtype == torch.bfloat16 and onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        if bf16 or (onednn and self.dtype == torch.float32):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, self.batch_frames)
            multiply = torch.ops.mkldnn._linear_pointwise
            return lambda x: multiply(x.to(self.dtype).contiguous(), packed, bias, "none", [], "")
        return lambda x: functional.linear(x.to(self.dtype), weight, bias)

    def _int8_product(self, weight: Tensor, bias: Tensor) -> Layer:
        """Each row has its own range, so that a frame does not depend on its neighbours."""
        integers, weight_step = quantize_rows(rotate(weight))
        # CUDA takes at least 17 rows, and widths that are multiples of 8.
        columns, outputs = (-size % 8 for size in weight.shape[::-1])
        integers = functional.pad(integers, (0, columns, 0, outputs))

        def product(x: Tensor) -> Tensor:
            rows, step = quantize_rows(rotate(x))
            sums = torch._int_mm(functional.pad(rows, (0, columns, 0, max(0, 32 - len(x)))), integers.T)
            return torch.addcmul(bias, sums[: len(x), : len(bias)] * weight_step, step[:, None])

        return product


def log_totals(scales: Tensor, ends: Tensor, lengths: Tensor) -> Tensor:
    """Undo the rescaling of each frame, [T + 1, B], up to each utterance's end."""
    return scales.log().cumsum(0).gather(0, lengths[None])[0] + ends.log()


def _saturates(device: torch.device) -> bool:
    """Without VNNI, oneDNN's byte products saturate and give wrong sums with no error."""
    largest = torch.full((32, 64), 127, dtype=torch.int8, device=device)
    return bool((torch._int_mm(largest, largest.T) != 64 * 127 * 127).any())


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
