"""k-means: Lloyd's iterations from a greedy k-means++ start (Arthur and Vassilvitskii, 2007)."""

import math

import numpy as np
import torch
from torch import Tensor

from espresso_ext.device import choose_device
from espresso_ext.errors import EspressoError
from espresso_ext.quantizers.base import Quantizer

_BLOCK_VALUES = 1 << 21
_MAX_ITERATIONS = 40
_TOLERANCE = 3e-4
"""Training stops when an iteration gains less than this share of the error."""
_SEEDING_FRAMES_PER_CENTROID = 16


class KMeans(Quantizer):
    kind = "kmeans"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.num_codebooks, self.codebook_size, self.dim = arrays["codebooks"].shape
        centroids = torch.tensor(arrays["codebooks"][0], device=choose_device(device))
        # Distances lose digits far from the origin, so everything is centred first.
        self._mean = centroids.mean(0)
        self._centred = centroids - self._mean

    @classmethod
    def fit(cls, frames: np.ndarray, num_codebooks: int, codebook_size: int, seed: int, device: str) -> "KMeans":
        if num_codebooks != 1:
            raise EspressoError(f"kmeans has one codebook, not {num_codebooks}.", "Give --num-codebooks 1.")
        x = torch.from_numpy(frames).to(choose_device(device))
        mean = x.mean(0)
        x -= mean
        start = _seed(x[: _SEEDING_FRAMES_PER_CENTROID * codebook_size], codebook_size, np.random.default_rng(seed))
        return cls({"codebooks": (_lloyd(x, start) + mean)[None].cpu().numpy()}, device)

    def _encode(self, frames: np.ndarray) -> np.ndarray:
        x = torch.tensor(frames, device=self._mean.device).sub_(self._mean)
        return _nearest(x, self._centred)[1][:, None].cpu().numpy()

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        return self._arrays["codebooks"][0][codes[:, 0]]


def _nearest(x: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """For each frame, its squared distance to the nearest centroid less |x|^2, and that centroid's number."""
    norms = centroids.square().sum(1)
    blocks = x.split(max(1, _BLOCK_VALUES // len(centroids)))
    found = [torch.addmm(norms, block, centroids.T, alpha=-2).min(1) for block in blocks]
    return torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])


def _seed(x: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """Draw a few frames in proportion to their error so far, keep the one that removes most of it, and repeat."""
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


def _lloyd(x: Tensor, centroids: Tensor) -> Tensor:
    norms, previous = torch.linalg.vector_norm(x, dim=1).square(), math.inf
    for _ in range(_MAX_ITERATIONS):
        distances, codes = _nearest(x, centroids)
        errors = distances + norms
        counts = torch.bincount(codes, minlength=len(centroids))
        # Summing bags of sorted frames is repeatable on CUDA too, unlike index_add.
        order, starts = codes.argsort(stable=True), counts.cumsum(0) - counts
        centroids = torch.nn.functional.embedding_bag(order, x, starts, mode="mean")
        empty = counts == 0
        centroids[empty] = x[errors.topk(int(empty.sum())).indices]
        total = float(errors.sum())
        if previous - total <= _TOLERANCE * total and not empty.any():
            break
        previous = total
    return centroids
