"""Choosing the cuts of each batch.

lhotse's own samplers are not used. They can exceed the duration limit by one cut, and they repeat cuts to give every
rank a last batch.
"""

import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.lazy import LazyIteratorChain
from lhotse.utils import streaming_shuffle

from espresso_ext.datamodule.options import LoaderOptions
from espresso_ext.runtime.errors import EspressoError

SHUFFLE_BUFFER = 20_000
_CUTS_FOR_BUCKETS = 10_000


class Plan(NamedTuple):
    cuts: list[Cut]
    seed: str
    """The seed of the batch's noise and masks. With it, they are the same in any worker and after resuming."""


class Sampler:
    """Plans an epoch's batches. Every rank plans the same batches, and keeps its own share of them."""

    def __init__(self, cuts: CutSet, options: LoaderOptions, shuffle: bool, rank: int, world_size: int) -> None:
        self.cuts, self.options, self.shuffle, self.rank, self.world_size = cuts, options, shuffle, rank, world_size
        self.set_epoch(0)

    def set_epoch(self, epoch: int, skip: int = 0) -> None:
        """Make the next iteration run this epoch, without its first `skip` batches."""
        self.epoch, self.skip, self.is_used = epoch, skip, False

    def __iter__(self) -> Iterator[Plan]:
        seed = f"{self.options.seed} {self.epoch}"
        cuts = _shuffled(self.cuts, random.Random(seed)) if self.shuffle else iter(self.cuts)
        buckets = self.options.num_buckets if self.options.bucketing_sampler else 1
        rounds = enumerate(_rounds(_batches(cuts, self.options.max_duration, buckets), self.world_size))
        return (Plan(each[self.rank], f"{seed} {i} {self.rank}") for i, each in islice(rounds, self.skip, None))


def _shuffled(cuts: CutSet, rng: random.Random) -> Iterator[Cut]:
    """Lazy cuts pass through a buffer, and a chain of manifests is read in a random order."""
    if not cuts.is_lazy:
        return iter(rng.sample(list(cuts), len(cuts)))
    parts = cuts.data.iterators if isinstance(cuts.data, LazyIteratorChain) else [cuts]
    stream = chain.from_iterable(rng.sample(parts, len(parts)))
    head = list(islice(stream, SHUFFLE_BUFFER))  # lhotse's buffer does not mix a set that fits in it.
    rng.shuffle(head)
    return streaming_shuffle(chain(_drained(head), stream), SHUFFLE_BUFFER, rng)


def _drained(items: list[Cut]) -> Iterator[Cut]:
    """Iterate over the list while emptying it, so that the cuts can be freed."""
    items.reverse()
    while items:
        yield items.pop()


def _batches(cuts: Iterator[Cut], limit: float, num_buckets: int) -> Iterator[list[Cut]]:
    """Fill duration buckets, and emit one as a batch when its next cut does not fit.

    The buckets' bounds are estimated from the first cuts, so that each gets an equal share of the audio.
    """
    head = list(islice(cuts, _CUTS_FOR_BUCKETS if num_buckets > 1 else 0))
    ordered = np.sort([cut.duration for cut in head])
    shares = ordered.sum() * np.arange(1, min(num_buckets, len(head))) / min(num_buckets, len(head) or 1)
    bounds = ordered[ordered.cumsum().searchsorted(shares)].tolist()
    buckets: list[list[Cut]] = [[] for _ in range(len(bounds) + 1)]
    seconds = [0.0] * len(buckets)
    for cut in chain(_drained(head), cuts):
        i = bisect_left(bounds, cut.duration)
        if buckets[i] and seconds[i] + cut.duration > limit:
            yield buckets[i]
            buckets[i], seconds[i] = [], 0
        buckets[i].append(cut)
        seconds[i] += cut.duration
    yield from filter(None, buckets)


def _rounds(batches: Iterable[list[Cut]], world_size: int) -> Iterator[list[list[Cut]]]:
    """Group the batches into rounds of one for each rank.

    The last batches are halved until they fill a round. If there are too few cuts for that, they are joined.
    """
    waiting: list[list[Cut]] = []
    for batch in batches:
        waiting.append(batch)
        if len(waiting) == 2 * world_size:
            yield waiting[:world_size]
            del waiting[:world_size]
    count, wanted = sum(map(len, waiting)), math.ceil(len(waiting) / world_size) * world_size
    if 0 < count < world_size:
        raise EspressoError(f"there are {count} cuts for {world_size} ranks.", "Use fewer ranks, or more cuts.")
    while len(waiting) < wanted <= count:
        waiting.sort(key=len)
        waiting[-1:] = waiting[-1][::2], waiting[-1][1::2]
    while len(waiting) % world_size:
        waiting.sort(key=len, reverse=True)
        waiting[-2:] = [waiting[-2] + waiting[-1]]
    for start in range(0, len(waiting), world_size):
        yield waiting[start : start + world_size]
