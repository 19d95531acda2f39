"""A frame as a sum of one vector from each codebook: finding the codes, and training the codebooks together."""

from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.threads import map_rows
from espresso_ext.compute.torch_ops import Passes, TorchOps
from espresso_ext.quantizers.clustering import covariance, principal_axes, product, residual_kmeans, sums_by_code

_START_FRAMES_PER_CODE = 128
_AXES_PER_CODEBOOK = 48
"""Most of the training is on the principal axes alone: the codes have few bits to spare for the rest."""
_ITERATIONS, _FULL_ITERATIONS = 28, 2
_TRAINING_BEAM = 8
_RIDGE = 2.0
"""A code's vector shrinks as if this many more frames wanted it to be zero."""
_NOISE = 0.15
_GUESS_STEPS, _GUESS_BATCH, _GUESS_RATE = 200, 1024, 0.015
_UNUSED = 1e30


class CodeSearch:
    """|x - sum c|^2 is a score for each code, which takes one product, and a score for each pair, which is stored."""

    def __init__(self, codebooks: Tensor, ops: TorchOps) -> None:
        self.ops, (self.books, size, _) = ops, codebooks.shape
        # A codebook that has no code yet stands at its mean.
        means = codebooks.mean(1, keepdim=True)
        padded = functional.pad(codebooks - means, (0, 0, 0, -size % 32))
        vectors = padded.flatten(0, 1)
        bias = (padded * (padded + 2 * means.sum(0))).sum(2)
        bias[:, size:] = _UNUSED
        self.unary = ops.linear(-2 * vectors, bias.flatten())
        self.tables = vectors.new_zeros(self.books, len(vectors) + 1, padded.shape[1])
        for book, table in enumerate(self.tables):
            table[:-1] = product(vectors, 2 * padded[book], ops)
            table[:-1].unflatten(0, (self.books, -1))[book] = 0

    def __call__(self, x: Tensor, passes: Passes, start: Tensor | None = None) -> Tensor:
        def search(block: Tensor, codes: Tensor) -> Tensor:
            return self.ops.search(self.unary(block), self.tables, passes, codes)

        start = torch.full((len(x), self.books), -1, device=x.device) if start is None else start
        return map_rows(search, x, start, width=self.tables.shape[1])


def fit_codebooks(x: Tensor, books: int, size: int, seed: int, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """Codebooks for standardized frames in random order, and the frames' codes.

    From residual k-means, search and least squares take turns. Noise on the codebooks, which dies away, leads out of
    poor optima (Martinez et al., 2018).
    """
    low = product(x, principal_axes(x, ops)[: _AXES_PER_CODEBOOK * max(books, 4)], ops)
    start = low[: _START_FRAMES_PER_CODE * size].clone()
    codebooks = residual_kmeans(start, books, size, np.random.default_rng(seed), ops)
    random, forward = torch.Generator().manual_seed(seed), list(range(books))
    passes = [(_TRAINING_BEAM, forward), (1, forward)]
    for left in reversed(range(_ITERATIONS)):
        spread = _NOISE * (left / _ITERATIONS) ** 0.5 * codebooks.std(1, keepdim=True, correction=0)
        noisy = codebooks + spread * torch.randn(codebooks.shape, generator=random).to(x.device)
        codes = CodeSearch(noisy, ops)(low, passes)
        codebooks = _least_squares(low, codes, size)
    for _ in range(_FULL_ITERATIONS):
        codes = CodeSearch(_least_squares(x, codes, size), ops)(x, passes)
    return _least_squares(x, codes, size), codes


def _least_squares(x: Tensor, codes: Tensor, size: int) -> Tensor:
    books = codes.shape[1]
    together = x.new_zeros(books, size, books, size)
    for a in range(books):
        for b in range(a + 1):
            together[a, :, b] = torch.bincount(codes[:, a] * size + codes[:, b], minlength=size**2).view(size, size)
    together = together.view(books * size, -1)  # Cholesky reads the lower triangle alone.
    together.diagonal().add_(_RIDGE * min(1, len(x) / size / 256))
    sums = torch.cat([sums_by_code(x, column, size)[0] for column in codes.T])
    return torch.cholesky_solve(sums, torch.linalg.cholesky(together)).contiguous().view(books, size, -1)


def first_guess(x: Tensor, codes: Tensor, size: int, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """[C K, D] weights and C K biases whose largest output in each codebook is the likeliest code."""
    weight, bias = (each.requires_grad_() for each in _discriminant(x, codes, size, ops))
    optimizer = torch.optim.Adam([weight, bias], fused=True)
    batches = islice(cycle(zip(x.split(_GUESS_BATCH), codes.split(_GUESS_BATCH), strict=True)), _GUESS_STEPS)
    for step, (frames, targets) in enumerate(batches):
        optimizer.param_groups[0]["lr"] = _GUESS_RATE * (1 - step / _GUESS_STEPS)
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, ops.precision == "bf16"):
            logits = functional.linear(frames, weight, bias)
        functional.cross_entropy(logits.float().view(-1, size), targets.flatten()).backward()
        optimizer.step()
    return weight.detach(), bias.detach()


def _discriminant(x: Tensor, codes: Tensor, size: int, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """The start of that softmax regression: each code's frames as Gaussian, with one covariance for a codebook."""
    total, weights, biases = covariance(x, ops.exact()).double(), [], []
    floor = 1e-2 * torch.eye(len(total), device=x.device)
    for column in codes.T:
        sums, counts = sums_by_code(x, column, size)
        means = sums.double() / (counts[:, None] + 1)
        weight = torch.linalg.solve(total - means.T @ sums.double() / len(x) + floor, means.T).T
        weights.append(weight)
        biases.append(((counts + 1) / len(x)).log() - (weight * means).sum(1) / 2)
    return torch.cat(weights).float(), torch.cat(biases).float()
