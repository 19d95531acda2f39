import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_store

from espresso_ext import EspressoError, open_store
from espresso_ext.runtime.sharding import plan_shards, split
from espresso_ext.stores.convert import convert_store

IDS = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=6)


@given(st.dictionaries(IDS, st.integers(0, 9), min_size=1), st.sampled_from(["float32", "uint16"]), st.integers(1, 4))
def test_arrays_come_back_as_they_were_written(lengths, dtype, shards):
    random = np.random.default_rng(0)
    arrays = {key: (random.random((frames, 3)) * 999).astype(dtype) for key, frames in lengths.items()}
    with tempfile.TemporaryDirectory() as folder:
        store = make_store(Path(folder), arrays, shards=shards)
        assert store.lengths() == lengths
        for key, array in arrays.items():
            np.testing.assert_array_equal(store[key], array, strict=True)
            np.testing.assert_array_equal(store.read(key), array, strict=True)


@pytest.mark.parametrize("name", ["00000.bin", "index.tsv"])
def test_a_cut_file_is_refused(tmp_path, name):
    make_store(tmp_path, {"a": np.ones((4, 2), np.float32), "b": np.ones((3, 2), np.float32)})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-4])
    with pytest.raises(EspressoError, match=name):
        open_store(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    make_store(tmp_path, {"a": np.ones((1, 2), np.float32)})
    header = json.loads((tmp_path / "store.json").read_text())
    (tmp_path / "store.json").write_text(json.dumps(header | {"version": 99}))
    with pytest.raises(EspressoError, match="version 99"):
        open_store(tmp_path)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=50), st.integers(1, 12))
def test_parts_keep_every_utterance_in_order_and_are_balanced(values, count):
    sizes = {str(i): value for i, value in enumerate(values)}
    parts = split(sizes, count)
    assert [key for part in parts for key in part] == list(sizes)
    assert len(parts) <= count and all(parts)
    assert max(sum(sizes[key] for key in part) for part in parts) <= sum(values) / count + max(values) + 1e-6


def test_shards_of_a_large_corpus_last_an_hour_at_most():
    assert max(map(len, plan_shards(dict.fromkeys(map(str, range(72_000)), 10.0)))) == 360


@given(st.integers(0, 55), st.integers(1, 255))
def test_any_changed_byte_of_a_shard_is_found_when_it_is_read(place, change):
    with tempfile.TemporaryDirectory() as name:
        make_store(Path(name), {"a": np.ones((7, 2), np.float32), "b": np.ones((7, 2), np.float32)}, shards=2)
        values = bytearray(Path(name, "00001.bin").read_bytes())
        values[place] ^= change
        Path(name, "00001.bin").write_bytes(values)
        store = open_store(name)
        assert store["a"].sum() == 14
        with pytest.raises(EspressoError, match=r"00001\.bin is missing or damaged"):
            store["b"]


@given(st.lists(st.lists(st.tuples(st.integers(0, 65535), st.integers(0, 9))), min_size=1).filter(any))
def test_tokens_as_text_are_read_as_they_were_written(rows):
    arrays = {f"u{number}": np.array(row, np.uint16).reshape(-1, 2) for number, row in enumerate(rows)}
    with tempfile.TemporaryDirectory() as name:
        for to, width, file in (("text", 2, "2.txt"), ("repcodec", 2, "tokens"), ("km", 1, "1.km")):
            store = make_store(Path(name, str(width)), {key: each[:, :width] for key, each in arrays.items()})
            convert_store(store, to, Path(name, "out"), None, False, None, None)
            found = open_store(Path(name, "out", file))
            assert {key: found[key].tolist() for key in found} == {key: store[key].tolist() for key in store}
