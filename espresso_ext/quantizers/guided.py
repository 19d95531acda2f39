"""k-means on the few directions of the features that tell the transcripts' letters apart.

Plain k-means spends its codes on the directions with the most variance. In w2v-BERT those say little about the words.
So a linear projection is first trained as the input layer of a small CTC network, which is then thrown away.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from espresso_ext.data.datadir import DataDir
from espresso_ext.lm.letters import letters_of
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.outliers import clip_outliers
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.base import Store

_DIRECTIONS, _WIDTH, _LAYERS = 32, 128, 3
_NOISE = 0.4
"""Noise on the projected frames stands in for the quantization error, so that distances there come to matter alike."""
_FLOOR = 0.3
"""Whitening adds this share of the mean variance to each direction's, so that it does not magnify mere noise."""
_RATE, _BATCH_FRAMES, _PASSES, _MIN_STEPS = 3e-3, 400, 6, 600
_MAX_FRAMES = 6000
"""Longer utterances are not learnt from, because CTC's memory grows with the square of the length."""


class Guided(KMeans):
    """The codebooks lie in the space of `frames @ projection + bias`. `restoration` and `mean` lead back from there."""

    kind = "guided"

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        super().__init__(arrays, device)
        self.dim = len(arrays["projection"])
        self._project = self._ops.linear(self._tensor("projection").T, self._tensor("bias"))

    @classmethod
    def train(cls, features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Guided", int]:
        letters = _sample_transcripts(features, settings)
        lengths = [features.lengths()[key] for key in letters]
        frames = np.empty((sum(lengths), features.width), np.float32)
        for key, rows in zip(letters, np.split(frames, np.cumsum(lengths)[:-1]), strict=True):
            rows[:] = features.read_checked(key, 0, len(rows))
        clip_outliers(frames)
        x = torch.from_numpy(frames)
        x -= (mean := x.mean(0))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            projection = learn_projection(x, lengths, list(letters.values()))
        y = x @ projection
        restoration = torch.linalg.pinv(y.T @ y, hermitian=True) @ (y.T @ x)
        shuffled = np.random.default_rng(settings.seed).permutation(y.numpy())
        arrays = KMeans.fit(shuffled, settings.num_codebooks, settings.codebook_size, settings.seed, device).arrays
        own = {"projection": projection, "bias": -mean @ projection, "restoration": restoration, "mean": mean}
        return cls(arrays | {name: tensor.contiguous().numpy() for name, tensor in own.items()}, device), len(x)

    def _encode(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        return super()._encode(self._project(frames), lengths)

    def _costs(self, frames: Tensor) -> list[Tensor]:
        return super()._costs(self._project(frames))

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        return super()._decode(codes) @ self.arrays["restoration"] + self.arrays["mean"]


def _sample_transcripts(features: Store, settings: QuantizerSettings) -> dict[str, list[str]]:
    """The letters and spaces of as many random utterances as fit in memory."""
    if "transcripts" not in settings.options:
        raise EspressoError(
            "a guided quantizer learns from transcripts.", "Give --transcripts <data dir>, or --type kmeans."
        )
    data, lengths = DataDir(settings.options["transcripts"]), features.lengths()
    text = data.text()
    if missing := next((key for key in lengths if key not in text), None):
        raise EspressoError(
            f"{data.path / 'text'} has no transcript of {missing}, which is in {features.path}.",
            "Give the data dir that the features were dumped from as --transcripts.",
        )
    keys = [key for key, frames in lengths.items() if 0 < frames <= _MAX_FRAMES and text[key]]
    np.random.default_rng(settings.seed).shuffle(keys)
    keys = keys[
        : np.searchsorted(np.cumsum([lengths[key] for key in keys]), settings.frames_in_memory(features.width)) + 1
    ]
    if sum(lengths[key] for key in keys) < settings.codebook_size:
        raise EspressoError(
            f"too few utterances of {features.path} have a transcript and at most {_MAX_FRAMES} frames.",
            "Cut long recordings with steps/segment_recordings.py, or give --type kmeans.",
        )
    return {key: [letter for word in text[key] for letter in (" ", *letters_of(word))][1:] for key in keys}


def learn_projection(x: Tensor, lengths: list[int], transcripts: list[list[str]]) -> Tensor:
    """A [D, directions] matrix for centred frames that lie end to end. Each direction gets unit variance."""
    sample = x[:: 1 + len(x) // 50_000]
    variances, axes = torch.linalg.eigh(sample.T @ sample / len(sample))
    whitening = axes / (variances + _FLOOR * variances.mean()).clamp_min(1e-30).sqrt()
    units = {letter: number for number, letter in enumerate(sorted(set().union(*transcripts)), 1)}
    targets = [torch.tensor([units[letter] for letter in letters]) for letters in transcripts]
    network, utterances = _Network(whitening, len(units) + 1), x.split(lengths)
    batches = list(_batches(lengths))
    optimizer = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, len(batches), pct_start=0.15)
    for batch in batches:
        counts, letters = [lengths[each] for each in batch], [targets[each] for each in batch]
        scores = nn.utils.rnn.pad_sequence(list(network(torch.cat([utterances[each] for each in batch])).split(counts)))
        loss = functional.ctc_loss(scores, torch.cat(letters), counts, list(map(len, letters)), zero_infinity=True)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
    projection = network.projection().detach()
    return projection / (sample @ projection).std(0).clamp_min(1e-30)


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """The utterances' numbers in random order, for a few passes, or for more if the corpus is small."""
    batch = list[int]()
    for _ in range(max(_PASSES, min(_MIN_STEPS * _BATCH_FRAMES // sum(lengths), 100))):
        for number in torch.randperm(len(lengths)).tolist():
            batch.append(number)
            if sum(lengths[each] for each in batch) >= min(_BATCH_FRAMES, sum(lengths)):
                yield batch
                batch = []


class _Network(nn.Module):
    """The projection, and residual layers that each see three frames. Utterances lie end to end."""

    def __init__(self, whitening: Tensor, num_units: int) -> None:
        super().__init__()
        self.whitening, self.weight = whitening, nn.Parameter(torch.randn(len(whitening), _DIRECTIONS) / 50)
        self.first, self.last = nn.Linear(_DIRECTIONS, _WIDTH), nn.Linear(_WIDTH, num_units)
        self.layers = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in range(_LAYERS))

    def projection(self) -> Tensor:
        """It is learnt on whitened frames, or directions of little variance would take far longer to find."""
        return self.whitening @ self.weight

    def forward(self, frames: Tensor) -> Tensor:
        x = frames @ self.projection()
        x = self.first(x / (x.square().mean(0) + 1e-8).sqrt() + _NOISE * torch.randn_like(x))
        for layer in self.layers:
            y = functional.layer_norm(x, x.shape[1:])
            x = x + layer(torch.cat([y.roll(1, 0), y, y.roll(-1, 0)], 1)).relu()
        return self.last(x).log_softmax(1)
