"""What the quantizers' training shares: nearest centroids, principal axes and k-means."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.threads import map_rows
from espresso_ext.compute.torch_ops import TorchOps

_AXES_FRAMES = 12_288
_SEEDING_FRAMES_PER_CENTROID = 16
_SCHEDULE = {64: 3, 128: 11, 256: 6}
"""Lloyd's iterations on so many principal axes. They are cheap, and end lower than a start in all dimensions."""
_FULL_ITERATIONS = 4


def nearest(centroids: Tensor, ops: TorchOps) -> Callable[[Tensor], Tensor]:
    """A function from [T, D] frames to the numbers of their nearest centroids."""
    # Distances lose digits far from the origin, so they are taken from the centroids' mean.
    # |x|^2 is the same for every centroid, so it cannot change the nearest one.
    mean = centroids.double().mean(0)
    centred = (centroids - mean).float()
    scores = ops.linear(-2 * centred, (centred * (centred + 2 * mean)).sum(1).float())
    return lambda x: map_rows(lambda block: ops.argmin(scores(block)), x, width=len(centroids))


def standardize(x: Tensor) -> tuple[Tensor, Tensor]:
    """Bring `x` to zero mean and one variance for all its values, in place. Returns the old mean and deviation."""
    mean = x.mean(0)
    x -= mean
    scale = (torch.linalg.vector_norm(x, dim=1).double().square().mean() / x.shape[1]).sqrt().float().clamp_min(1e-30)
    x /= scale
    return mean, scale


def product(x: Tensor, weight: Tensor, ops: TorchOps) -> Tensor:
    """x W', on the back end."""
    layer, y = ops.linear(weight, weight.new_zeros(len(weight))), x.new_empty(len(x), len(weight))
    map_rows(lambda block, out: out.copy_(layer(block))[:0], x, y, width=len(weight))
    return y


def covariance(x: Tensor, ops: TorchOps) -> Tensor:
    """Of frames with about zero mean."""
    blocks = (block.T.contiguous() for block in x.split(4096))
    return sum((product(block, block, ops) for block in blocks), x.new_zeros(())) / len(x)


def principal_axes(x: Tensor, ops: TorchOps) -> Tensor:
    """[D, D], a row for each axis, from that of the most variance down. The first frames decide."""
    return torch.linalg.eigh(covariance(x[:_AXES_FRAMES], ops)).eigenvectors.T.flip(0)


def sums_by_code(x: Tensor, codes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The sum and the number of each code's frames."""
    counts = torch.bincount(codes, minlength=size)
    # Summing bags of sorted frames is repeatable on CUDA too, unlike index_add.
    order, starts = codes.argsort(stable=True), counts.cumsum(0) - counts
    return torch.nn.functional.embedding_bag(order, x, starts, mode="sum"), counts


def kmeans(x: Tensor, size: int, random: np.random.Generator, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """Centroids for standardized frames in random order, and each frame's code."""
    rounds = {min(axes, x.shape[1]): count for axes, count in _SCHEDULE.items()}
    turned = product(x, principal_axes(x, ops)[: max(rounds)], ops)
    codes = None
    for axes, count in rounds.items():
        part = turned[:, :axes].contiguous()
        if codes is None:
            codes = nearest(_seed(part[: _SEEDING_FRAMES_PER_CENTROID * size], size, random), ops)(part)
        codes = _lloyd(part, codes, size, count, ops)
    assert codes is not None
    del turned, part
    codes = _lloyd(x, codes, size, _FULL_ITERATIONS, ops)
    return _centroids(x, codes, size), codes


def residual_kmeans(x: Tensor, books: int, size: int, random: np.random.Generator, ops: TorchOps) -> Tensor:
    """[C, K, D] codebooks, each for what those before it leave. `x` ends as what all of them leave."""
    codebooks = []
    for _ in range(books):
        centroids, codes = kmeans(x, size, random, ops)
        codebooks.append(centroids)
        for block, picks in zip(x.split(4096), codes.split(4096), strict=True):
            block -= centroids[picks]
    return torch.stack(codebooks)


def _seed(x: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """Greedy k-means++: draw a few frames in proportion to their error so far, and keep the one that removes most."""
    norms = x.square().sum(1)
    error = (x - x[0]).square().sum(1)
    chosen = [0]
    for _ in range(count - 1):
        shares = error.double().cumsum(0)
        draws = torch.from_numpy(random.random(2 + int(math.log(count)))).to(x.device) * shares[-1]
        candidates = torch.searchsorted(shares, draws).clamp_max(len(x) - 1)
        distances = torch.addmm(norms[candidates, None] + norms, x[candidates], x.T, alpha=-2).clamp_min(0)
        after = torch.minimum(distances, error)
        best = int(after.sum(1).argmin())
        error = after[best]
        chosen.append(int(candidates[best]))
    return x[chosen]


def _lloyd(x: Tensor, codes: Tensor, size: int, iterations: int, ops: TorchOps) -> Tensor:
    for _ in range(iterations):
        codes = nearest(_centroids(x, codes, size), ops)(x)
    return codes


def _centroids(x: Tensor, codes: Tensor, size: int) -> Tensor:
    """Each code's mean. Codes with no frames move to the frames that are served worst."""
    sums, counts = sums_by_code(x, codes, size)
    centroids, empty = sums / counts.clamp_min(1)[:, None], counts == 0
    if empty.any():
        errors = map_rows(lambda block, picks: (block - centroids[picks]).square().sum(1), x, codes, width=x.shape[1])
        centroids[empty] = x[errors.topk(int(empty.sum())).indices]
    return centroids
