import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from espresso_ext.compute.threads import _map_ahead, prefetch, read_ahead


def test_read_ahead_finishes_short_readers_in_other_threads_and_leaves_long_ones(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    threads = {}

    def reader(length):
        for block in range(length):
            threads[length, block] = threading.current_thread()
            yield block

    assert [list(each) for each in read_ahead(map(reader, range(5)))] == [list(range(length)) for length in range(5)]
    assert {key for key, thread in threads.items() if thread is threading.current_thread()} == {(3, 2), (4, 2), (4, 3)}


def test_prefetch_keeps_the_order_and_raises_an_error_in_its_place():
    def failing():
        yield from ([], 0, None)
        raise KeyError

    assert list(prefetch(iter(range(20)), 3)) == list(range(20))
    items = prefetch(failing(), 5)
    assert [next(items) for _ in range(3)] == [[], 0, None]
    with pytest.raises(KeyError):
        next(items)


def test_an_abandoned_iterator_may_be_closed_by_its_own_thread():
    is_abandoned, outcome = threading.Event(), queue.Queue()

    def work(item):
        if item == 1:
            return item
        is_abandoned.wait()
        try:
            ahead.close()  # As the garbage collector would.
            outcome.put("closed")
        except RuntimeError as error:
            outcome.put(error)
        return item

    ahead = _map_ahead(ThreadPoolExecutor(1), work, [1, 2], 1)
    assert next(ahead) == 1
    is_abandoned.set()
    assert outcome.get(timeout=60) == "closed"
