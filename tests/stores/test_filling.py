import numpy as np
import pytest

from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.filling import write_shard


@pytest.mark.parametrize("shape", [(-1, 8), (-1, 4, 2)])
def test_several_stores_get_their_columns_in_order(tmp_path, monkeypatch, shape):
    monkeypatch.setattr("espresso_ext.stores.arrays._CACHED_BYTES", 7)
    frames = np.arange(800, dtype=np.float32).reshape(100, 8)
    writers = [StoreWriter(tmp_path / str(number), "float32", width) for number, width in enumerate((2, 4, 2))]
    write_shard(writers, 0, [("empty", frames[:0]), ("u", np.split(frames.reshape(shape), 20))])
    for writer, expected in zip(writers, np.hsplit(frames, [2, 6]), strict=True):
        assert (writer.folder / "00000.bin").read_bytes() == expected.tobytes()
        assert writer.finish(1, {}) == {"empty": 0, "u": 100}


def test_a_failed_last_write_in_a_thread_leaves_no_shard(tmp_path):
    writers = [StoreWriter(tmp_path / name, "float32", 2) for name in "ab"]
    with pytest.raises(ValueError, match="reshape"):
        write_shard(writers, 0, [("u", np.zeros((3, 5)))])
    assert not any(writer.has(0) for writer in writers)
