"""The parts of training that the quantizers share: nearest centroids, principal axes and k-means."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.device import to_device
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.quantizers.ops import argmin, count_codes, map_rows

_PCA_FRAMES = 12_288
_SEEDING_FRAMES_PER_CENTROID = 16
_ITERATIONS_BY_AXES = {64: 3, 128: 11, 256: 6}
"""Lloyd's algorithm starts on a few principal axes. That is cheap, and ends lower than a start in all dimensions."""
_FULL_ITERATIONS = 4


def distances(centroids: Tensor, ops: TorchOps) -> Callable[[Tensor], Tensor]:
    """A function from [T, D] frames to their [T, K] squared distances, up to a constant for each frame."""
    # Distances lose digits far from the origin, so they are taken from the centroids' mean.
    # |x|^2 is the same for every centroid, so it cannot change the nearest one.
    mean = centroids.double().mean(0)
    centred = (centroids - mean).float()
    return ops.linear(-2 * centred, (centred * (centred + 2 * mean)).sum(1).float())


def nearest(centroids: Tensor, ops: TorchOps) -> Callable[[Tensor], Tensor]:
    """A function from [T, D] frames to the indices of their nearest centroids."""
    scores = distances(centroids, ops)
    return lambda x: map_rows(lambda block: argmin(scores(block), ops), x, width=len(centroids))


def standardize(x: Tensor) -> tuple[Tensor, Tensor]:
    """Centre `x` and scale it to a mean square of 1, in place. Returns the [D] mean and the scalar scale."""
    mean = x.mean(0)
    x -= mean
    scale = (torch.linalg.vector_norm(x, dim=1).double().square().mean() / x.shape[1]).sqrt().float().clamp_min(1e-30)
    x /= scale
    return mean, scale


def project(x: Tensor, weight: Tensor, ops: TorchOps) -> Tensor:
    """The matrix product `x @ weight.T`, computed by the back end."""
    layer, y = ops.linear(weight, weight.new_zeros(len(weight))), x.new_empty(len(x), len(weight))
    map_rows(lambda block, out: out.copy_(layer(block))[:0], x, y, width=len(weight))
    return y


def covariance(x: Tensor, ops: TorchOps) -> Tensor:
    """The covariance matrix of frames whose mean is about zero."""
    blocks = (block.T.contiguous() for block in _blocks(x))
    return sum((project(block, block, ops) for block in blocks), x.new_zeros(())) / len(x)


def principal_axes(x: Tensor, ops: TorchOps) -> Tensor:
    """The [D, D] principal axes as rows, in order of falling variance. They are estimated from the first frames."""
    return torch.linalg.eigh(covariance(x[:_PCA_FRAMES], ops)).eigenvectors.T.flip(0)


def sums_by_code(x: Tensor, codes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The sum and the number of each code's frames."""
    counts = count_codes(codes, size)
    # Summing the sorted frames gives the same result on every run on a GPU too, which index_add does not.
    order, starts = codes.argsort(stable=True), counts.cumsum(0) - counts
    return torch.nn.functional.embedding_bag(order, x, starts, mode="sum"), counts


def kmeans(x: Tensor, size: int, random: np.random.Generator, ops: TorchOps) -> tuple[Tensor, Tensor]:
    """Cluster standardized frames that are in random order. Returns the centroids and each frame's code."""
    schedule = {min(axes, x.shape[1]): iterations for axes, iterations in _ITERATIONS_BY_AXES.items()}
    rotated = project(x, principal_axes(x, ops)[: max(schedule)], ops)
    seeds = rotated[:, : min(schedule)].contiguous()
    codes = nearest(_first_centroids(seeds[: _SEEDING_FRAMES_PER_CENTROID * size], size, random), ops)(seeds)
    del seeds
    for axes, iterations in schedule.items():
        codes = _lloyd(rotated[:, :axes].contiguous(), codes, size, iterations, ops)
    del rotated
    codes = _lloyd(x, codes, size, _FULL_ITERATIONS, ops)
    return _centroids(x, codes, size), codes


def residual_kmeans(x: Tensor, books: int, size: int, random: np.random.Generator, ops: TorchOps) -> Tensor:
    """[C, K, D] codebooks, each fitted to the residual of those before it. `x` becomes the last residual."""
    codebooks = []
    for _ in range(books):
        centroids, codes = kmeans(x, size, random, ops)
        codebooks.append(centroids)
        for block, picks in zip(_blocks(x), _blocks(codes), strict=True):
            block -= centroids[picks]
    return torch.stack(codebooks)


def _blocks(x: Tensor) -> tuple[Tensor, ...]:
    """Runs of rows that are small enough to copy."""
    return x.split(4096 if x.device.type == "cpu" else 65_536)


def _first_centroids(x: Tensor, size: int, random: np.random.Generator) -> Tensor:
    """Greedy k-means++: draw a few frames in proportion to their error so far, and keep the one that lowers it most."""
    norms = x.square().sum(1)
    error = (x - x[0]).square().sum(1)
    chosen = torch.zeros(size, dtype=torch.int64, device=x.device)
    for number, draws in enumerate(to_device(random.random((size - 1, 2 + int(math.log(size)))), x.device), 1):
        cumulative = error.double().cumsum(0)
        candidates = torch.searchsorted(cumulative, draws * cumulative[-1]).clamp_max(len(x) - 1)
        squares = torch.addmm(norms[candidates, None] + norms, x[candidates], x.T, alpha=-2).clamp_min(0)
        errors = torch.minimum(squares, error)
        best = errors.sum(1).argmin(0, keepdim=True)  # An index with no axes would be read on the host.
        error, chosen[number : number + 1] = errors[best][0], candidates[best]
    return x[chosen]


def _lloyd(x: Tensor, codes: Tensor, size: int, iterations: int, ops: TorchOps) -> Tensor:
    for _ in range(iterations):
        codes = nearest(_centroids(x, codes, size), ops)(x)
    return codes


def _centroids(x: Tensor, codes: Tensor, size: int) -> Tensor:
    """The mean of each code's frames. Codes with no frames move to the frames with the largest error."""
    sums, counts = sums_by_code(x, codes, size)
    centroids, empty = sums / counts.clamp_min(1)[:, None], counts == 0
    if empty.any():  # This waits for a GPU, but only once in a pass over all the frames.
        errors = map_rows(lambda block, picks: (block - centroids[picks]).square().sum(1), x, codes, width=x.shape[1])
        centroids[empty] = x[errors.topk(int(empty.sum())).indices]
    return centroids
