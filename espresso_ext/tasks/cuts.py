"""Training on lhotse cuts: adapters from the data module's batches to fairseq's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset
from fairseq.data.iterators import CountingIterator, EpochBatchIterating

from espresso_ext.acoustic.cut_inputs import CutInputs
from espresso_ext.acoustic.model import as_input
from espresso_ext.acoustic.targets import LabelledFrames, Supervised
from espresso_ext.datamodule.loader import Loader
from espresso_ext.datamodule.module import DataModule
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.base import Store
from espresso_ext.tasks.datasets import sample_of, whole_targets

_DEFAULTS: dict[str, Any] = {
    "bucketing_sampler": True,
    "concatenate_cuts": False,
    "enable_spec_aug": False,
    "num_workers_inner": 0,
}


class CutDataset(FairseqDataset):
    """`options` go to the data module. `noise` holds the cuts to mix in, if any."""

    def __init__(
        self,
        data: Supervised,
        options: dict[str, Any],
        training: bool,
        cmvn: np.ndarray | None = None,
        noise: Any = None,
    ) -> None:
        assert isinstance(data.inputs, CutInputs)
        self.data, self.cuts, self.training, self.cmvn, self.noise = data, data.inputs.cuts, training, cmvn, noise
        fixed = {"on_the_fly_feats": data.inputs.on_the_fly, "return_cuts": True, "enable_musan": False}
        self.options: dict[str, Any] = _DEFAULTS | options | fixed
        self._target = whole_targets(data)
        given = DataModule(**self.options).args
        changes_timing = (
            given.concatenate_cuts or given.context_window > 0 or (given.spec_aug_time_warp_factor or 0) > 0
        )
        if self._target and changes_timing:
            raise EspressoError(
                f"{data.target_name} covers exactly one unchanged utterance.", "Do not join, widen or warp cuts."
            )

    def __len__(self) -> int:
        return len(self.data.lengths)

    def loader(self, frames: int, **options: Any) -> Loader:
        """A loader whose batches hold at most this many frames."""
        options |= {"max_duration": frames * self.data.inputs.spec.frame_shift, "spec_aug_time_warp_factor": 0}
        module = DataModule(**options | self.options)
        cuts = self.cuts.filter(lambda cut: cut.id in self.data.lengths)
        cuts = cuts if self.cuts.is_lazy else cuts.to_eager()
        targets: dict[str, Store] = (
            {"alignments": self.data.alignments} if isinstance(self.data, LabelledFrames) else {}
        )
        if not self.training:
            return module.valid_dataloaders(cuts, targets)
        targets |= {} if self.data.teacher is None else {"codebook_indexes": self.data.teacher}
        return module.train_dataloaders(module.widened(cuts), targets, self.noise)

    def sample(self, batch: dict[str, Any]) -> dict[str, Any]:
        supervisions, lengths = batch["supervisions"], batch["input_lengths"].tolist()
        rows = dict(zip(supervisions["sequence_idx"].tolist(), supervisions["cut"], strict=True))
        if len(rows) < len(lengths):
            raise EspressoError(f"{self.data.inputs.path} has cuts with no supervision.", "Give each cut one.")
        utterances = [cut.id for cut in rows.values()]
        inputs = [as_input(x[:count].numpy(), self.cmvn) for x, count in zip(batch["inputs"], lengths, strict=True)]
        targets = list(map(self._target, utterances)) if self._target else batch["alignments"]
        has_teacher = self.training and self.data.teacher is not None
        teacher = [(codes, 0) for codes in batch["codebook_indexes"]] if has_teacher else [None] * len(inputs)
        return sample_of(list(zip(utterances, inputs, targets, teacher, strict=True)), False)


class CutEpochs(EpochBatchIterating):
    """fairseq's own iterator would keep an epoch's cuts in memory. This one counts the batches in a first pass."""

    def __init__(self, dataset: CutDataset, loader: Loader, epoch: int) -> None:
        self.dataset, self.loader, self.epoch = dataset, loader, max(epoch, 1)
        self._skip = 0
        self._batches: CountingIterator | None = None

    def __len__(self) -> int:
        return count_batches(self.loader, self.epoch)

    @property
    def next_epoch_idx(self) -> int:
        return self.epoch + self.end_of_epoch()

    @property
    def iterations_in_epoch(self) -> int:
        return self._skip if self._batches is None else self._batches.n

    def next_epoch_itr(self, *arguments: Any, **options: Any) -> Iterator[dict[str, Any]]:
        self.epoch = self.next_epoch_idx
        total, skip, self._skip = len(self), self._skip, 0
        self.loader.sampler.set_epoch(self.epoch, skip)
        self._batches = CountingIterator(map(self.dataset.sample, self.loader), skip, total)
        return self._batches

    def end_of_epoch(self) -> bool:
        return self._batches is not None and not self._batches.has_next()

    def state_dict(self) -> dict[str, int]:
        done = 0 if self.end_of_epoch() else self.iterations_in_epoch
        return {"epoch": self.next_epoch_idx, "iterations_in_epoch": done}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.epoch, self._skip, self._batches = state_dict["epoch"], state_dict["iterations_in_epoch"], None


def count_batches(loader: Loader, epoch: int) -> int:
    loader.set_epoch(epoch)
    return sum(1 for _ in loader.sampler)
