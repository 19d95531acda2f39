"""k-means: one codebook, or several as residual or product quantization.

Training starts with greedy k-means++, and runs most of Lloyd's iterations on the leading principal axes.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espresso_ext.compute.backends import rough_ops
from espresso_ext.compute.device import choose_device
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.clustering import distances, residual_kmeans, standardize
from espresso_ext.quantizers.durations import centroid_spacing
from espresso_ext.quantizers.ops import argmin, map_rows
from espresso_ext.quantizers.outliers import clip_outliers
from espresso_ext.quantizers.sampling import sample_frames
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.stores.base import Store

_FRAMES_PER_CODE = 1000
"""More frames than this for each code cost time and gain little."""


class KMeans(Quantizer):
    """Each codebook quantizes the residual of those before it.

    A product quantizer is the special case in which each codebook is zero outside its own columns.
    """

    kind = "kmeans"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self._stages = []
        for codebook in arrays["codebooks"]:
            used = np.flatnonzero(codebook.any(0))
            columns = slice(used[0], used[-1] + 1) if len(used) else slice(None)
            centroids = torch.tensor(codebook[:, columns], device=self.device)
            self._stages.append((columns, centroids, self._scorer(centroids)))

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["KMeans", int]:
        books, size = settings.num_codebooks, settings.codebook_size
        count = min(settings.frames_in_memory(features.width), _FRAMES_PER_CODE * size)
        frames = sample_frames(features, count, settings.seed)
        product = settings.options.get("layout") == "product"
        return cls.fit(frames, books, size, settings.seed, device, product), len(frames)

    @classmethod
    def fit(cls, frames: np.ndarray, books: int, size: int, seed: int, device: str, product: bool = False) -> "KMeans":
        """Train on [N, D] float32 frames that are in random order. The array may be overwritten."""
        clip_outliers(frames)
        ops, random = rough_ops(choose_device(device)), np.random.default_rng(seed)
        x = torch.from_numpy(frames).to(ops.device)

        def fit_part(part: Tensor, stages: int) -> Tensor:
            mean, scale = standardize(part)
            codebooks = residual_kmeans(part, stages, size, random, ops) * scale
            codebooks[0] += mean
            return codebooks

        if product:
            parts = (fit_part(part.contiguous(), 1)[0] for part in x.tensor_split(books, 1))
            codebooks = torch.block_diag(*parts).view(books, size, -1)
        else:
            codebooks = fit_part(x, books)
        return cls({"codebooks": codebooks.cpu().numpy()}, device)

    def _scorer(self, centroids: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from frames to a score for each centroid. The lowest score gives the code."""
        return distances(centroids, self._ops)

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        return map_rows(self._encode_block, frames, width=self.codebook_size)

    def _encode_block(self, frames: Tensor) -> Tensor:
        residual, codes = frames.clone() if self.num_codebooks > 1 else frames, []
        for columns, centroids, scores in self._stages:
            codes.append(argmin(scores(residual[:, columns]), self._ops))
            if len(codes) < self.num_codebooks:
                residual[:, columns] -= centroids[codes[-1]]
        return torch.stack(codes, 1)

    def _costs(self, frames: Tensor) -> list[Tensor]:
        [(columns, _, scores)] = self._stages
        return [scores(frames[:, columns]) / self._spacing]

    @cached_property
    def _spacing(self) -> float:
        return centroid_spacing(self.arrays["codebooks"][0])


class Wav2VecU(KMeans):
    """The centroids of wav2vec-U or of a faiss index.

    The frames may first go through a linear transform (`pca_A`, `pca_b`), and then be scaled to unit length (`norm`).
    """

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        if "pca_A" in arrays:
            self.dim = len(arrays["pca_A"])
            self._pca = self._ops.linear(self._tensor("pca_A").T, self._tensor("pca_b"))

    def _scorer(self, centroids: Tensor) -> Callable[[Tensor], Tensor]:
        """If `spherical`, the largest dot product wins. The factor 2 gives the scale of squared distances."""
        if self.arrays["spherical"]:
            return self._ops.linear(-2 * centroids, centroids.new_zeros(len(centroids)))
        return super()._scorer(centroids)

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        return super()._encode(self._transform(frames), lengths)

    def _costs(self, frames: Tensor) -> list[Tensor]:
        return super()._costs(self._transform(frames))

    def _transform(self, frames: Tensor) -> Tensor:
        if "pca_A" in self.arrays:
            frames = self._pca(frames)
        return functional.normalize(frames, dim=1) if self.arrays["norm"] else frames

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        """Undoes the PCA. A scaling to unit length cannot be undone."""
        frames = super()._decode(codes)
        if "pca_A" in self.arrays:
            return (frames - self.arrays["pca_b"]) @ np.linalg.pinv(self.arrays["pca_A"])
        return frames
