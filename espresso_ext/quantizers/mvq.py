"""icefall's multi-codebook quantizer: a frame is the sum of a vector from each codebook, all chosen together.

additive.py trains the codebooks. A softmax regression then learns the first guess of multi_quantization's own search.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.backends import rough_ops
from espresso_ext.compute.device import choose_device
from espresso_ext.quantizers.additive import CodeSearch, first_guess, fit_codebooks
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.clustering import standardize
from espresso_ext.quantizers.kinds import MAX_BEAM
from espresso_ext.quantizers.ops import map_rows
from espresso_ext.quantizers.outliers import clip_outliers
from espresso_ext.quantizers.sampling import sample_frames
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.stores.base import Store

_FRAMES_PER_CODE = 1500


class Mvq(Quantizer):
    """Beside `codebooks`, it holds the linear layer (`guess_weight`, `guess_bias`) that starts icefall's own search."""

    kind = "mvq"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self._search = CodeSearch(self._tensor("codebooks"), self._ops)

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Mvq", int]:
        count = min(settings.frames_in_memory(features.width), _FRAMES_PER_CODE * settings.codebook_size)
        frames = sample_frames(features, count, settings.seed)
        return cls.fit(frames, settings.num_codebooks, settings.codebook_size, settings.seed, device), len(frames)

    @classmethod
    def fit(cls, frames: np.ndarray, books: int, size: int, seed: int, device: str) -> "Mvq":
        """Train on [N, D] float32 frames that are in random order. The array may be overwritten."""
        clip_outliers(frames)
        ops = rough_ops(choose_device(device))
        x = torch.from_numpy(frames).to(ops.device)
        mean, scale = standardize(x)
        codebooks, codes = fit_codebooks(x, books, size, seed, ops)
        weight, bias = first_guess(x, codes, size, ops)
        codebooks, weight = codebooks * scale, weight / scale
        codebooks[0] += mean
        tensors = {"codebooks": codebooks, "guess_weight": weight, "guess_bias": bias - weight @ mean}
        return cls({name: tensor.cpu().numpy() for name, tensor in tensors.items()}, device)

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        """Our codebooks run from coarse to fine, so one pass in that order finds good codes. One back refines them."""
        forward = list(range(self.num_codebooks))
        return self._search(frames, [(self.beam, forward), (max(1, self.beam // 4), forward[::-1])])


class IcefallMvq(Mvq):
    """Codebooks that multi_quantization trained. They have no order, so the search needs the guess and more passes."""

    _PASSES = 8

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self._logits = self._ops.linear(self._tensor("guess_weight"), self._tensor("guess_bias"))

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        books, size = self.num_codebooks, self.codebook_size
        guess = map_rows(lambda block: self._logits(block).view(-1, books, size).argmax(2), frames, width=books * size)
        random, beam = np.random.default_rng(0), min(2 * self.beam, MAX_BEAM)
        return self._search(frames, [(beam, random.permutation(books).tolist()) for _ in range(self._PASSES)], guess)
