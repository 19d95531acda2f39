"""The data module for any corpus."""

import argparse
import os
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.dataset import SpecAugment
from torch import distributed

from espresso_ext.data.manifests import NOISE, read_cuts
from espresso_ext.datamodule.arrange import usable_noises, widen
from espresso_ext.datamodule.batches import Batches
from espresso_ext.datamodule.loader import Loader
from espresso_ext.datamodule.options import LoaderOptions
from espresso_ext.datamodule.sampler import Sampler
from espresso_ext.datamodule.targets import Attached, Stored, Targets
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.stores.base import Store
from espresso_ext.stores.opening import open_store

Stores = Mapping[str, Store | str | os.PathLike[str]] | None
_SMALL_DEV, _TIME_WARP = 1000, 80
_NOISE_FILES = (NOISE, "cuts_musan.json.gz", "musan_cuts.jsonl.gz")


class DataModule:
    """Train, dev and test loaders from the manifests `cuts_{train,dev,test}.jsonl.gz`, or from any cuts.

    A loader's `targets` maps names to stores of frame targets. Each batch has them under those names, beside any
    `TemporalArray` that the cuts carry.
    """

    _OPTIONS: ClassVar[type[LoaderOptions]] = LoaderOptions

    def __init__(
        self,
        args: argparse.Namespace | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        """Options come from `args` or from keywords. `rank` and `world_size` default to torch.distributed's."""
        self.args = self._OPTIONS.of(args, options)
        if (rank, world_size) != (None, None) and not (rank is not None and 0 <= rank < (world_size or 0)):
            raise EspressoError(f"there is no rank {rank} of {world_size}.", "Give both, and count ranks from 0.")
        self._ranks = rank, world_size

    @classmethod
    def add_arguments(cls, parser: argparse.ArgumentParser) -> None:
        cls._OPTIONS.add_arguments(parser)

    def train_cuts(self) -> CutSet:
        return self._cuts("train", True)

    def valid_cuts(self) -> CutSet:
        cuts = self._cuts("dev", self.args.use_context_for_test)
        return CutSet.from_cuts(islice(cuts, _SMALL_DEV)) if self.args.small_dev else cuts

    def test_cuts(self) -> CutSet:
        return self._cuts("test", self.args.use_context_for_test)

    def widened(self, cuts: CutSet) -> CutSet:
        """The cuts, extended to --context-window seconds with the audio around them."""
        options = self.args
        wider = partial(widen, seconds=options.context_window, direction=options.context_direction, seed=options.seed)
        return cuts.map(wider) if options.context_window > 0 else cuts

    def train_dataloaders(
        self, cuts: CutSet | None = None, targets: Stores = None, noise: CutSet | None = None
    ) -> Loader:
        """The training loader. `noise` gives cuts to mix in, in place of MUSAN's manifest."""
        options, cuts = self.args, self.train_cuts() if cuts is None else cuts
        found, warp = _targets(cuts, targets), options.spec_aug_time_warp_factor
        if found and options.enable_spec_aug and (warp or 0) > 0:
            raise EspressoError(
                f"time warping would misalign the frames with their {found[0].name}.",
                "Drop --spec-aug-time-warp-factor.",
            )
        if warp is None:
            warp = 0 if found else _TIME_WARP
        augment = SpecAugment(warp) if options.enable_spec_aug else None
        noises = self._noises() if noise is None else usable_noises(list(noise))
        return self._loader(cuts, Batches(options, found, options.concatenate_cuts, noises, augment), options.shuffle)

    def inexhaustible_train_dataloaders(
        self, cuts: CutSet | None = None, targets: Stores = None, noise: CutSet | None = None
    ) -> Loader:
        """A training loader that goes on from one epoch to the next without end."""
        loader = self.train_dataloaders(cuts, targets, noise)
        loader.is_endless = True
        return loader

    def valid_dataloaders(self, cuts: CutSet | None = None, targets: Stores = None) -> Loader:
        cuts = self.valid_cuts() if cuts is None else cuts
        return self._loader(cuts, Batches(self.args, _targets(cuts, targets), self.args.concatenate_cuts))

    def test_dataloaders(self, cuts: CutSet | list[CutSet] | None = None, targets: Stores = None) -> Any:
        """The test loader, or a list of loaders if `cuts` is a list of cut sets."""
        if isinstance(cuts, list | tuple):
            return [self.test_dataloaders(each, targets) for each in cuts]
        cuts = self.test_cuts() if cuts is None else cuts
        return self._loader(cuts, Batches(self.args, _targets(cuts, targets)))

    def _manifest(self, part: str, suffix: str) -> Path:
        return self.args.feature_dir / f"cuts_{part}{suffix}.jsonl.gz"

    def _read(self, part: str, suffix: str) -> CutSet:
        return read_cuts(self._manifest(part, suffix))

    def _cuts(self, part: str, with_context: bool) -> CutSet:
        """The part's cuts. Any manifest of widened cuts is preferred, since it can have stored features."""
        suffix = f"_{self.args.context_direction}{self.args.context_window}"
        if with_context and self.args.context_window > 0 and self._manifest(part, suffix).exists():
            return self._read(part, suffix)
        return self.widened(self._read(part, "")) if with_context else self._read(part, "")

    def _noises(self) -> list[Cut]:
        files = [self.args.feature_dir / name for name in _NOISE_FILES]
        file = next(filter(Path.exists, files), files[0])
        if self.args.enable_musan is None and not file.exists():
            warn(f"there is no {file}, so no noise is mixed in. To silence this, give --enable-musan false.")
        elif self.args.enable_musan is not False:
            return usable_noises(list(read_cuts(file)))
        return []

    def _loader(self, cuts: CutSet, batches: Batches, shuffle: bool = False) -> Loader:
        rank, world_size = self._ranks
        if rank is None or world_size is None:
            is_on = distributed.is_available() and distributed.is_initialized()
            rank, world_size = (distributed.get_rank(), distributed.get_world_size()) if is_on else (0, 1)
        return Loader(batches, Sampler(cuts, self.args, shuffle, rank, world_size))


def _targets(cuts: CutSet, stores: Stores) -> list[Targets]:
    """The frame targets: the stores, and the first cut's arrays, which every other cut must have too."""
    if not isinstance(cuts, CutSet):
        raise EspressoError(f"the cuts are a {type(cuts).__name__}.", "Give a CutSet, as from CutSet.from_file(path).")
    if stores and (not isinstance(stores, Mapping) or stores.keys() & {"inputs", "input_lengths", "supervisions"}):
        raise EspressoError(
            f"the targets are {stores!r:.200}.", 'Give a dict with new keys for the batch, as in {"alignments": store}.'
        )
    if (first := next(iter(cuts), None)) is None:
        raise EspressoError("there are no cuts to load.", "Check the manifest, and any filter on it.")
    named: dict[str, Targets] = {each.name: each for each in Attached.of(first)}
    for name, store in (stores or {}).items():
        named[name] = Stored(name, store if isinstance(store, Store) else open_store(store))
    return list(named.values())
