import threading

import pytest

from espresso_ext.compute.threads import prefetch, read_ahead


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
