"""A thread for each core, each with work of its own, so that cores never wait for one another."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import torch
from torch import Tensor

from espresso_ext.compute.device import Shrinking
from espresso_ext.runtime.launcher import available_cores

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_NAME = "espresso-worker"


def num_workers(device: torch.device) -> int:
    return 1 if device.type == "cuda" else available_cores()


def _in_worker() -> bool:
    return threading.current_thread().name.startswith(_NAME)


def parallel_map(function: Callable[[Item], Answer], items: Iterable[Item], device: torch.device) -> Iterator[Answer]:
    """`function` of each item, in order. The calling thread reads a few items ahead meanwhile."""
    items, workers, threads = iter(items), num_workers(device), torch.get_num_threads()
    first = list(islice(items, 2))
    items = chain(first, items)
    if len(first) < 2 or _in_worker():
        yield from map(function, items)
        return
    pending: deque[Future[Answer]] = deque()
    pool = ThreadPoolExecutor(workers, _NAME, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def map_rows(function: Callable[..., Tensor], *tensors: Tensor, width: int) -> Tensor:
    """`function` of the tensors' rows, in blocks that stay in cache if it holds `width` values for each row."""
    device = tensors[0].device
    rows = max(48, (1 << 26 if device.type == "cuda" else 1 << 19) // max(width, 256))
    blocks = (range(len(tensors[0]))[start : start + rows] for start in range(0, max(len(tensors[0]), 1), rows))
    fitting = partial(Shrinking(len), lambda block: function(*(each[block.start : block.stop] for each in tensors)))
    return torch.cat(list(chain.from_iterable(parallel_map(fitting, blocks, device))))
