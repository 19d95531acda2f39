"""k-means on the few directions of the features that tell the transcripts' letters apart.

Plain k-means spends its codes on the directions with the most variance. In w2v-BERT those say little about the words.
So a linear projection is first trained as the input layer of a small CTC network, which is then thrown away.
"""

import logging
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

_DIRECTIONS, _WIDTH, _LAYERS = 32, 128, 2
_NOISE = 0.4
"""Noise on the projected frames stands in for the quantization error, so that distances there come to matter alike."""
_STEP_SECONDS = 0.04
"""The network takes this much speech at a time. At 20 ms, CTC can settle on writing only blanks."""
_RATE, _DROPOUT, _BATCH_FRAMES, _PASSES, _MIN_STEPS = 3e-3, 0.2, 600, 8, 600
_MIN_FRAMES, _MAX_FRAMES = 10, 6000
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
        letters, stride = _sample_transcripts(features, settings), round(_STEP_SECONDS / features.spec.frame_shift) or 1
        lengths = [frames // stride * stride for frames in map(features.lengths().__getitem__, letters)]
        frames = np.empty((sum(lengths), features.width), np.float32)
        for key, rows in zip(letters, np.split(frames, np.cumsum(lengths)[:-1]), strict=True):
            rows[:] = features.read_checked(key, 0, len(rows))
        clip_outliers(frames)
        x = torch.from_numpy(frames)
        x -= (mean := x.mean(0))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            projection = _learn_projection(x, lengths, list(letters.values()), stride)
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
    keys = [key for key, frames in lengths.items() if _MIN_FRAMES <= frames <= _MAX_FRAMES and text[key]]
    np.random.default_rng(settings.seed).shuffle(keys)
    ends = np.cumsum([lengths[key] for key in keys])
    keys = keys[: np.searchsorted(ends, settings.frames_in_memory(features.width)) + 1]
    if sum(lengths[key] for key in keys) < settings.codebook_size:
        raise EspressoError(
            f"too few utterances of {features.path} have a transcript and {_MIN_FRAMES} to {_MAX_FRAMES} frames.",
            "Cut long recordings with steps/segment_recordings.py, or give --type kmeans.",
        )
    return {key: [letter for word in text[key] for letter in (" ", *letters_of(word))][1:] for key in keys}


def _learn_projection(x: Tensor, lengths: list[int], transcripts: list[list[str]], stride: int) -> Tensor:
    """A [D, directions] matrix for centred frames that lie end to end. Each direction gets unit variance."""
    units = {letter: number for number, letter in enumerate(sorted(set().union(*transcripts)), 1)}
    targets = [torch.tensor([units[letter] for letter in letters]) for letters in transcripts]
    network, utterances, batches = _Network(x.std(0), stride, len(units) + 1), x.split(lengths), list(_batches(lengths))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = _RATE * min((step + 1) / 50, 1 - step / len(batches))
        counts, letters = [lengths[each] // stride for each in batch], [targets[each] for each in batch]
        scores = nn.utils.rnn.pad_sequence(list(network(torch.cat([utterances[each] for each in batch])).split(counts)))
        steps, sizes = torch.tensor(counts), torch.tensor([len(each) for each in letters])
        loss = functional.ctc_loss(scores, torch.cat(letters), steps, sizes, reduction="sum", zero_infinity=True)
        loss = loss / sizes.sum()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        if step % 100 == 0:
            logging.getLogger(__name__).info("step %d: %.2f nats a letter", step, loss.item())
    projection = network.weight.detach() / network.spread[:, None]
    return projection / (x @ projection).std(0).clamp_min(1e-30)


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
    """The projection, and layers that each see three steps of `stride` frames. Utterances lie end to end."""

    def __init__(self, spread: Tensor, stride: int, num_units: int) -> None:
        super().__init__()
        self.spread, self.stride = spread.where(spread > 0, 1), stride
        self.weight = nn.Parameter(torch.randn(len(spread), _DIRECTIONS) / 50)
        self.first, self.last = nn.Linear(3 * stride * _DIRECTIONS, _WIDTH), nn.Linear(_WIDTH, num_units)
        self.layers = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in range(_LAYERS))

    def forward(self, frames: Tensor) -> Tensor:
        x = frames @ (self.weight * functional.dropout(1 / self.spread, _DROPOUT)[:, None])
        x = x / (x.square().mean(0) + 1e-8).sqrt() + _NOISE * torch.randn_like(x)
        x = _with_neighbours(self.first, x.view(-1, self.stride * _DIRECTIONS))
        for layer in self.layers:
            x = x + _with_neighbours(layer, x)
        return self.last(x).log_softmax(1)


def _with_neighbours(layer: nn.Module, x: Tensor) -> Tensor:
    y = layer(torch.cat([x.roll(1, 0), x, x.roll(-1, 0)], 1))
    return functional.batch_norm(y, None, None, training=True).relu()
