"""A DataLoader that counts its epochs and its batches, so that it can resume."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from espresso_ext.datamodule.batches import Batch, Batches
from espresso_ext.datamodule.sampler import Sampler
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version

VERSION = 1
_ORDERING = ("seed", "max_duration", "bucketing_sampler", "num_buckets", "context_window", "context_direction")


class Loader(DataLoader):
    """Each iteration runs the next epoch, or the one that `set_epoch` or `load_state_dict` has just set."""

    sampler: Sampler

    def __init__(self, batches: Batches, sampler: Sampler, is_endless: bool = False) -> None:
        workers = sampler.options.num_workers
        # It has its own random generator, so that starting an epoch does not advance the training loop's.
        super().__init__(batches, batch_size=None, sampler=sampler, num_workers=workers, generator=torch.Generator())
        self.is_endless, self._done = is_endless, 0

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        while True:
            if self.sampler.is_used:
                self.sampler.set_epoch(self.sampler.epoch + 1)
            self.sampler.is_used, self._done = True, self.sampler.skip
            for batch in super().__iter__():
                if isinstance(batch, EspressoError):
                    raise batch
                self._done += 1
                yield batch
            if not self.is_endless:
                return

    def state_dict(self) -> dict[str, Any]:
        """The epoch, and how many batches the loop has received. Batches that workers have read ahead do not count."""
        done = self._done if self.sampler.is_used else self.sampler.skip
        return {"version": VERSION, "epoch": self.sampler.epoch, "batches": done, "order": self._order()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next iteration continue the saved epoch where it stopped."""
        check_version("the loader's state", state, VERSION)
        for name, value in self._order().items():
            if state["order"][name] != value:
                raise EspressoError(
                    f"the loader was saved with {name} {state['order'][name]}, but has {value}.",
                    "Resume with the same value, or start a new epoch with set_epoch.",
                )
        self.sampler.set_epoch(state["epoch"], state["batches"])

    def _order(self) -> dict[str, Any]:
        options = {name: getattr(self.sampler.options, name) for name in _ORDERING}
        return options | {"shuffle": self.sampler.shuffle, "world_size": self.sampler.world_size}
