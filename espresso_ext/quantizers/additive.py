"""Additive quantization, in which a frame is the sum of one vector from each codebook: its search and training."""

from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.quantizers.clustering import covariance, principal_axes, project, residual_kmeans, sums_by_code
from espresso_ext.quantizers.ops import Passes, beam_search, count_codes, map_rows

_START_FRAMES_PER_CODE = 128
_AXES_PER_CODEBOOK = 48
"""Most iterations use only the leading principal axes, because the codes have too few bits to describe the others."""
_ITERATIONS, _FULL_ITERATIONS = 28, 2
_TRAINING_BEAM = 8
_RIDGE = 2.0
"""The ridge penalty. It shrinks a code's vector as much as this many extra frames of zeros would."""
_NOISE = 0.15
_GUESS_STEPS, _GUESS_BATCH, _GUESS_RATE = 200, 1024, 0.015
_UNUSED = 1e30
"""The score of the codes that only pad a codebook to the kernels' width."""


class CodeSearch:
    """Finds the codes whose vectors add up closest to each frame.

    The squared error splits into a score for each code and a score for each pair of codes. The first takes one matrix
    product. The second does not depend on the frame, so it is looked up in a table.
    """

    def __init__(self, codebooks: Tensor, ops: TorchOps) -> None:
        self.ops, (self.books, size, _) = ops, codebooks.shape
        # Until the search has picked a code in a codebook, it uses that codebook's mean.
        means = codebooks.mean(1, keepdim=True)
        padded = functional.pad(codebooks - means, (0, 0, 0, -size % 32))
        vectors = padded.flatten(0, 1)
        bias = (padded * (padded + 2 * means.sum(0))).sum(2)
        bias[:, size:] = _UNUSED
        self.unary = ops.linear(-2 * vectors, bias.flatten())
        self.tables = vectors.new_zeros(self.books, len(vectors) + 1, padded.shape[1])
        for book, table in enumerate(self.tables):
            table[:-1] = project(vectors, 2 * padded[book], ops)
            table[:-1].unflatten(0, (self.books, -1))[book] = 0

    def __call__(self, x: Tensor, passes: Passes, start: Tensor | None = None) -> Tensor:
        """The [T, C] codes of [T, D] frames. The search improves on the codes in `start`, if they are given."""

        def search(block: Tensor, codes: Tensor) -> Tensor:
            return beam_search(self.unary(block), self.tables, passes, codes, self.ops)

        start = torch.full((len(x), self.books), -1, device=x.device) if start is None else start
        # The kernels search one frame at a time, whereas torch holds the scores of every frame's paths at once.
        paths = 0 if self.ops.name == "native" else max(beam for beam, _ in passes)
        return map_rows(search, x, start, width=max(self.tables.shape[1], paths * self.tables.shape[2]))


def fit_codebooks(x: Tensor, books: int, size: int, seed: int, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """Train codebooks on standardized frames that are in random order. Returns them and the frames' codes.

    Training starts from residual k-means, and then alternates between the search and least squares. Decaying noise on
    the codebooks helps it to leave poor local optima (Martinez et al., 2018).
    """
    reduced = project(x, principal_axes(x, ops)[: _AXES_PER_CODEBOOK * max(books, 4)], ops)
    start = reduced[: _START_FRAMES_PER_CODE * size].clone()
    codebooks = residual_kmeans(start, books, size, np.random.default_rng(seed), ops)
    random, forward = torch.Generator().manual_seed(seed), list(range(books))
    passes = [(_TRAINING_BEAM, forward), (1, forward)]
    for remaining in reversed(range(_ITERATIONS)):
        spread = _NOISE * (remaining / _ITERATIONS) ** 0.5 * codebooks.std(1, keepdim=True, correction=0)
        noisy = codebooks + spread * torch.randn(codebooks.shape, generator=random).to(x.device)
        codes = CodeSearch(noisy, ops)(reduced, passes)
        codebooks = _least_squares(reduced, codes, size)
    for _ in range(_FULL_ITERATIONS):
        codes = CodeSearch(_least_squares(x, codes, size), ops)(x, passes)
    return _least_squares(x, codes, size), codes


def _least_squares(x: Tensor, codes: Tensor, size: int) -> Tensor:
    """The [C, K, D] codebooks that best reconstruct the frames from these codes, by ridge regression."""
    books = codes.shape[1]
    pair_counts = x.new_zeros(books, size, books, size)
    for a in range(books):
        for b in range(a + 1):
            pair_counts[a, :, b] = count_codes(codes[:, a] * size + codes[:, b], size**2).view(size, size)
    pair_counts = pair_counts.view(books * size, -1)  # The Cholesky factorization reads only the lower triangle.
    pair_counts.diagonal().add_(_RIDGE * min(1, len(x) / size / 256))
    sums = torch.cat([sums_by_code(x, column, size)[0] for column in codes.T])
    return torch.cholesky_solve(sums, torch.linalg.cholesky(pair_counts)).contiguous().view(books, size, -1)


def first_guess(x: Tensor, codes: Tensor, size: int, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """Train a softmax regression from frames to each codebook's code. Returns [C K, D] weights and C K biases."""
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
    """A linear discriminant analysis of each codebook's codes, from which the softmax regression starts."""
    total, weights, biases = covariance(x, ops.exact()).double(), [], []
    floor = 1e-2 * torch.eye(len(total), device=x.device)
    for column in codes.T:
        sums, counts = sums_by_code(x, column, size)
        means = sums.double() / (counts[:, None] + 1)
        weight = torch.linalg.solve(total - means.T @ sums.double() / len(x) + floor, means.T).T
        weights.append(weight)
        biases.append(((counts + 1) / len(x)).log() - (weight * means).sum(1) / 2)
    return torch.cat(weights).float(), torch.cat(biases).float()
