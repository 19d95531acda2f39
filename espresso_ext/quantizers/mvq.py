"""icefall's multi-codebook quantizer: a frame is the sum of a vector from each codebook, all chosen together."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.backends import rough_ops
from espresso_ext.compute.device import choose_device
from espresso_ext.compute.threads import map_rows
from espresso_ext.quantizers.additive import CodeSearch, first_guess, fit_codebooks
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.clustering import standardize
from espresso_ext.quantizers.sampling import sample_frames
from espresso_ext.quantizers.settings import MAX_BEAM, QuantizerSettings
from espresso_ext.stores.base import Store

_FRAMES_PER_CODE = 1500


class Mvq(Quantizer):
    """`guess_weight` and `guess_bias` are the linear first guess from which multi_quantization's search starts."""

    kind = "mvq"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.num_codebooks, self.codebook_size, self.dim = arrays["codebooks"].shape
        self._search = CodeSearch(self._tensor("codebooks"), self._ops)

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Mvq", int]:
        count = min(settings.frames_in_memory(features.width), _FRAMES_PER_CODE * settings.codebook_size)
        frames = sample_frames(features, count, settings.seed)
        return cls.fit(frames, settings.num_codebooks, settings.codebook_size, settings.seed, device), len(frames)

    @classmethod
    def fit(cls, frames: np.ndarray, books: int, size: int, seed: int, device: str) -> "Mvq":
        """Train on [N, D] frames in random order, which are overwritten."""
        ops = rough_ops(choose_device(device))
        x = torch.from_numpy(frames).to(ops.device)
        mean, scale = standardize(x)
        codebooks, codes = fit_codebooks(x, books, size, seed, ops)
        weight, bias = first_guess(x, codes, size, ops)
        codebooks, weight = codebooks * scale, weight / scale
        codebooks[0] += mean
        tensors = {"codebooks": codebooks, "guess_weight": weight, "guess_bias": bias - weight @ mean}
        return cls({name: tensor.cpu().numpy() for name, tensor in tensors.items()}, device)

    def _encode(self, frames: np.ndarray) -> np.ndarray:
        return self._find(torch.from_numpy(frames).to(self.device)).cpu().numpy()

    def _find(self, x: Tensor) -> Tensor:
        """Our codebooks run from coarse to fine, so a beam search from nothing is good, and one pass back mends it."""
        forward = list(range(self.num_codebooks))
        return self._search(x, [(self.beam, forward), (max(1, self.beam // 4), forward[::-1])])

    def _tensor(self, name: str) -> Tensor:
        return torch.tensor(self.arrays[name], device=self.device)


class IcefallMvq(Mvq):
    """Codebooks that multi_quantization trained. They have no order, so the search needs the guess and more passes."""

    _PASSES = 8

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self._logits = self._ops.linear(self._tensor("guess_weight"), self._tensor("guess_bias"))

    def _find(self, x: Tensor) -> Tensor:
        books, size = self.num_codebooks, self.codebook_size
        guess = map_rows(lambda block: self._logits(block).view(-1, books, size).argmax(2), x, width=books * size)
        random = np.random.default_rng(0)
        return self._search(
            x, [(min(2 * self.beam, MAX_BEAM), random.permutation(books).tolist()) for _ in range(self._PASSES)], guess
        )
