"""Filling a store from parallel jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, islice, repeat
from math import prod

import numpy as np

from espresso_ext.runtime.errors import some
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.launcher import available_cores
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.arrays import StoreWriter

Producer = Callable[[list[str]], Iterator[np.ndarray | Iterable[np.ndarray]]]
"""Yields the array of each utterance that it is given, in order, whole or in pieces. It must pickle."""


def fill_shards(
    stores: Sequence[tuple[Output, StoreWriter]], shards: list[list[str]], produce: Producer, jobs: Jobs
) -> None:
    """Write the shards that are missing. Several stores take the arrays' columns side by side, in order."""
    outputs, writers = zip(*stores, strict=True)
    for out, writer in stores:
        writer.resume(out)
    missing = [(number, shard) for number, shard in enumerate(shards) if not _written(writers, number)]
    count = min(jobs.nj, len(missing))
    jobs.call(
        outputs[0],
        _write_shards,
        [(writers, missing[job::count], produce) for job in range(count)],
        progress=lambda: sum(map(writers[0].has, range(len(shards)))) / len(shards),
    )


def _written(writers: Sequence[StoreWriter], shard: int) -> bool:
    return all(writer.has(shard) for writer in writers)


def _write_shards(writers: Sequence[StoreWriter], shards: list[tuple[int, list[str]]], produce: Producer) -> None:
    shards = [(number, shard) for number, shard in shards if not _written(writers, number)]  # A queue may retry a job.
    arrays = produce(list(chain.from_iterable(shard for _, shard in shards)))
    for number, shard in shards:
        write_shard(writers, number, zip(shard, islice(arrays, len(shard)), strict=True))


def write_shard(
    writers: Sequence[StoreWriter], number: int, arrays: Iterable[tuple[str, np.ndarray | Iterable[np.ndarray]]]
) -> None:
    """Write one shard of each store from the utterances' arrays, which are whole or in pieces.

    Several stores are written at once. Their columns may come as [rows, groups, columns in a group].
    """
    splits = np.cumsum([writer.width for writer in writers[:-1]], dtype=int)
    with ExitStack() as stack:
        adders = [stack.enter_context(writer.open(number)) for writer in writers]
        run = stack.enter_context(ThreadPoolExecutor(available_cores())).map if len(writers) > 1 else map
        for utterance, pieces in arrays:
            for piece in [pieces] if isinstance(pieces, np.ndarray) else pieces:
                parts = np.hsplit(piece, splits // prod(piece.shape[2:]))
                list(run(lambda add, *arguments: add(*arguments), adders, repeat(utterance), parts))


def describe(lengths: Mapping[str, int], detail: str) -> Result:
    """The result of a step that made a store: its summary, and a warning about utterances with no frames."""
    empty = [utterance for utterance, frames in lengths.items() if frames == 0]
    return {
        "summary": f"{len(lengths)} utterances, {sum(lengths.values())} frames, {detail}",
        "too_short": empty,
        "warnings": [f"{len(empty)} too short for one frame, and kept with none: {some(empty)}."] if empty else [],
    }
