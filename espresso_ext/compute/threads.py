"""Threads that work ahead of their consumer and give their results in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice, repeat, takewhile
from typing import TypeVar

import torch
import torch.utils.data

from espresso_ext.runtime.launcher import available_cores

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_WORKER = "espresso-worker"


def num_workers(device: torch.device) -> int:
    """One thread drives a GPU. A DataLoader's worker takes one core, because its siblings use the others."""
    return available_cores() if device.type == "cpu" and torch.utils.data.get_worker_info() is None else 1


def parallel_map(function: Callable[[Item], Answer], items: Iterable[Item], device: torch.device) -> Iterator[Answer]:
    """Apply a torch function to each item, in order.

    Each core takes whole items and runs torch on one thread, so that cores never wait for one another. A single item
    is computed by the calling thread, with all of torch's threads.
    """
    items, workers, threads = iter(items), num_workers(device), torch.get_num_threads()
    first = list(islice(items, 2))
    items = chain(first, items)
    if len(first) < 2 or threading.current_thread().name.startswith(_WORKER):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, _WORKER, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from _map_ahead(pool, function, items, 2 * workers)
    finally:
        torch.set_num_threads(threads)


def read_ahead(readers: Iterable[Iterator[Item]]) -> Iterator[Iterator[Item]]:
    """The same iterators, with their first two items read in advance on all the cores.

    A file that is one block long is thereby read to its end and closed. The rest of a longer file is left to the
    consumer, which bounds the memory.
    """
    workers = num_workers(torch.device("cpu"))
    pool = ThreadPoolExecutor(workers)
    yield from _map_ahead(pool, lambda reader: chain(list(islice(reader, 2)), reader), readers, 2 * workers)


def prefetch(items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, of which a background thread keeps `count` ready."""
    taken = _map_ahead(ThreadPoolExecutor(1), lambda source: list(islice(source, 1)), repeat(items), count)
    yield from chain.from_iterable(takewhile(bool, taken))


def _map_ahead(
    pool: ThreadPoolExecutor, function: Callable[[Item], Answer], items: Iterable[Item], ahead: int
) -> Iterator[Answer]:
    pending: deque[Future[Answer]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # If the consumer has left, one of the pool's own threads may collect this generator, and cannot join itself.
        with suppress(RuntimeError):
            pool.shutdown(cancel_futures=True)
