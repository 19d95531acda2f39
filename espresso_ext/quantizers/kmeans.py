"""k-means: one codebook, or several as residual or product quantization."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.backends import rough_ops
from espresso_ext.compute.device import choose_device
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.clustering import nearest, residual_kmeans, standardize
from espresso_ext.quantizers.sampling import sample_frames
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.stores.base import Store

_FRAMES_PER_CODE = 1000
"""More frames than this for each code cost time and gain little."""


class KMeans(Quantizer):
    """Each codebook takes what those before it leave. A product quantizer's are zero outside their own columns."""

    kind = "kmeans"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.num_codebooks, self.codebook_size, self.dim = arrays["codebooks"].shape
        self._stages = []
        for codebook in arrays["codebooks"]:
            used = np.flatnonzero(codebook.any(0))
            columns = slice(used[0], used[-1] + 1) if len(used) else slice(None)
            centroids = torch.tensor(codebook[:, columns], device=self.device)
            self._stages.append((columns, centroids, nearest(centroids, self._ops)))

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["KMeans", int]:
        books, size = settings.num_codebooks, settings.codebook_size
        count = min(settings.frames_in_memory(features.width), _FRAMES_PER_CODE * size)
        frames = sample_frames(features, count, settings.seed)
        return cls.fit(frames, books, size, settings.seed, device, settings.layout == "product"), len(frames)

    @classmethod
    def fit(cls, frames: np.ndarray, books: int, size: int, seed: int, device: str, product: bool = False) -> "KMeans":
        """Train on [N, D] frames in random order, which are overwritten."""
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

    def _encode(self, frames: np.ndarray) -> np.ndarray:
        x, codes = torch.from_numpy(frames).to(self.device, copy=self.num_codebooks > 1), []
        for columns, centroids, find in self._stages:
            codes.append(find(x[:, columns]))
            if len(codes) < self.num_codebooks:
                x[:, columns] -= centroids[codes[-1]]
        return torch.stack(codes, 1).cpu().numpy()


class Wav2VecU(KMeans):
    """wav2vec-U's centroids, which may come after a PCA (`pca_A`, `pca_b`), a scaling to unit length, or both."""

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.dim = len(arrays["pca_A"]) if "pca_A" in arrays else self.dim

    def _encode(self, frames: np.ndarray) -> np.ndarray:
        if "pca_A" in self.arrays:
            frames = frames @ self.arrays["pca_A"] + self.arrays["pca_b"]
        if self.arrays["norm"]:
            frames = frames / np.maximum(np.linalg.norm(frames, axis=1, keepdims=True), 1e-12)
        if self.arrays["spherical"]:
            return (frames @ self.arrays["codebooks"][0].T).argmax(1)[:, None]
        return super()._encode(frames)

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        """A frame's length is lost if it was scaled."""
        frames = super()._decode(codes)
        if "pca_A" in self.arrays:
            return (frames - self.arrays["pca_b"]) @ np.linalg.pinv(self.arrays["pca_A"])
        return frames
