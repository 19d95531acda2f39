"""Turning a batch's cuts into tensors."""

import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from lhotse.cut import Cut
from lhotse.dataset import SpecAugment
from lhotse.utils import LOG_EPSILON, compute_num_frames
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.datamodule.arrange import add_noise, concatenate
from espresso_ext.datamodule.features import FRAME_SHIFT, load_features
from espresso_ext.datamodule.options import LoaderOptions
from espresso_ext.datamodule.sampler import Plan
from espresso_ext.datamodule.targets import Targets
from espresso_ext.runtime.errors import EspressoError

Batch = dict[str, Any]
_PLACE = ("sequence_idx", "start_frame", "num_frames")  # Where a supervision lies in its batch.


@dataclass(frozen=True)
class Batches(torch.utils.data.Dataset):
    """Makes batches like those of lhotse's K2SpeechRecognitionDataset, adding `input_lengths` and the frame targets."""

    options: LoaderOptions
    targets: Sequence[Targets]
    concatenates: bool = False
    noises: Sequence[Cut] = ()
    augment: SpecAugment | None = None

    def __getitem__(self, plan: Plan) -> Batch | EspressoError:
        """The batch, or an error for the loader to raise. Raised in a worker, its message would become a traceback."""
        try:
            return self._make(plan.cuts, random.Random(plan.seed))
        except EspressoError as error:
            return error

    def _make(self, cuts: list[Cut], rng: random.Random) -> Batch:
        options, on_the_fly = self.options, self.options.on_the_fly_feats
        if self.concatenates:
            cuts = concatenate(cuts, options.gap, options.duration_factor)
        cuts = sorted(cuts, key=lambda cut: -cut.duration)
        if self.noises:
            cuts = [add_noise(cut, self.noises, rng, not on_the_fly) for cut in cuts]
        with ThreadPoolExecutor(options.num_workers_inner or 1) as pool:
            map_cuts = pool.map if options.num_workers_inner > 1 else map
            rows = [torch.from_numpy(row) for row in map_cuts(partial(load_features, on_the_fly=on_the_fly), cuts)]
        if len({(row.shape[1:], on_the_fly or cut.frame_shift) for cut, row in zip(cuts, rows, strict=True)}) > 1:
            raise EspressoError(
                f"the batch of {cuts[0].id} has features of several kinds.", "Compute all features in the same way."
            )
        inputs, lengths = pad_sequence(rows, True, LOG_EPSILON), list(map(len, rows))
        shift = FRAME_SHIFT if on_the_fly else cuts[0].frame_shift
        supervisions = self._supervisions(cuts, lengths, shift)
        if self.augment:
            segments = torch.stack([supervisions[name] for name in _PLACE], 1).tolist()
            with _seeded(rng.getrandbits(32)):
                # Each row is augmented alone. Otherwise masks would cover padding, and be filled with its mean.
                for i, length in enumerate(lengths):
                    own = [[0, start, count] for row, start, count in segments if row == i]
                    inputs[i, :length] = self.augment(inputs[i : i + 1, :length], own)[0] if length else 0
        targets = {each.name: each.collate(cuts, max(lengths) * shift) for each in self.targets}
        return targets | {"inputs": inputs, "input_lengths": torch.tensor(lengths), "supervisions": supervisions}

    def _supervisions(self, cuts: list[Cut], lengths: list[int], shift: float) -> dict[str, Any]:
        found = [(i, cut, each) for i, cut in enumerate(cuts) for each in cut.supervisions]
        places = []
        for i, cut, each in found:
            if not self.targets and (each.start < -shift or each.end > cut.duration + shift):
                raise EspressoError(
                    f"cut {cut.id} holds only a part of the utterance {each.id}, so its text would be wrong.",
                    "Keep utterances whole, or train on frame targets.",
                )
            start, end = max(each.start, 0), each.end
            first, count = (compute_num_frames(time, shift, cut.sampling_rate) for time in (start, end - start))
            places.append((i, first, max(min(count, lengths[i] - first), 0)))
        columns = torch.tensor(places, dtype=torch.int32).view(-1, 3).T.contiguous()
        supervisions: dict[str, Any] = dict(zip(_PLACE, columns, strict=True))
        supervisions["text"] = [each.text for _, _, each in found]
        if self.options.return_cuts:
            supervisions["cut"] = [cut for _, cut, _ in found]
        if found and all("word" in (each.alignment or ()) for _, _, each in found):
            frame = partial(compute_num_frames, frame_shift=shift, sampling_rate=cuts[0].sampling_rate)
            words = [each.alignment["word"] for _, _, each in found]
            supervisions["word"] = [[word.symbol for word in each] for each in words]
            supervisions["word_start"] = [[frame(word.start) for word in each] for each in words]
            supervisions["word_end"] = [[frame(word.end) for word in each] for each in words]
        return supervisions


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global random generators for lhotse's SpecAugment, and restore the training loop's state after it."""
    with torch.random.fork_rng(devices=[]), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        yield
