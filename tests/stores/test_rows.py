"""Tokens as JSON Lines and Parquet."""

import gzip
import json
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from pyarrow import parquet
from support import make_data_dir, make_store

from espresso_ext import EspressoError, open_store
from espresso_ext.acoustic.inputs import open_inputs
from espresso_ext.stores.convert import convert_store
from espresso_ext.stores.spec import CodeSpec

CONVERT = "utils/convert_store.py"
FORMATS = ["jsonl", "parquet"]


def token_store(path, rows, width=1):
    arrays = {key: np.array(codes, np.uint16).reshape(-1, width) for key, codes in rows.items()}
    return make_store(path, arrays, codes=CodeSpec("kmeans", width, 300, "id"))


def rows_of(file):
    if file.suffix == ".parquet":
        return parquet.read_table(file).to_pylist()
    return list(map(json.loads, file.read_text().splitlines()))


def as_lists(store):
    return {key: store[key].tolist() for key in store}


@given(
    st.lists(st.lists(st.sampled_from([(0, 1), (0, 2), (299, 1)])), min_size=1).filter(any),
    st.sampled_from(FORMATS),
    st.integers(1, 2),
    st.booleans(),
)
def test_rows_are_read_back_as_the_same_frames_with_the_same_spec(rows, to, width, dedup):
    with tempfile.TemporaryDirectory() as name:
        codes = {f"é {number}": [frame[:width] for frame in row] for number, row in enumerate(rows)}
        store = token_store(Path(name, "dev"), codes, width)
        convert_store(store, to, Path(name, "out"), None, dedup, None, None)
        found = pickle.loads(pickle.dumps(open_store(Path(name, "out"))))
        assert (list(found), found.spec, found.dtype) == (list(store), store.spec, store.dtype)
        assert as_lists(found) == as_lists(store)
        assert all(np.array_equal(found.read(key, 1, 3), store[key][1:3]) for key in store)


@pytest.mark.parametrize("to", FORMATS)
def test_datasets_opens_the_rows_with_the_tables_that_lie_beside_the_store(tmp_path, to):
    import datasets

    store = token_store(tmp_path / "train", {"b": [7, 7, 7, 299], "007": [], "a": [1]}).path
    tables = {"utt2dur": "007 0.01\na 0.03\nb 0.09\n", "text": 'a\nb Say "é"\n', "utt2spk": "007 01\nb 02\n"}
    for name, text in tables.items():
        (store / name).write_text(text)
    run_here(CONVERT, "--to", to, "--dedup", store, tmp_path / "out")
    assert [file.name for file in (tmp_path / "out").glob("[!.]*")] == [f"train.{to}"]
    assert datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")["train"].to_list() == [
        {"id": "b", "codes": [7, 299], "durations": [3, 1], "duration": 0.09, "text": 'Say "é"', "speaker": "02"},
        {"id": "007", "codes": [], "durations": [], "duration": 0.01, "text": None, "speaker": "01"},
        {"id": "a", "codes": [1], "durations": [1], "duration": 0.03, "text": "", "speaker": None},
    ]


def test_a_data_dir_gives_the_details_and_they_pass_from_one_format_to_the_other(tmp_path):
    store, data = token_store(tmp_path / "dev", {"u00": [1, 2, 3, 4]}, 2), make_data_dir(tmp_path / "data", [800])
    run_here(CONVERT, "--to", "parquet", "--data-dir", data, store.path, tmp_path / "out")
    run_here(CONVERT, "--to", "jsonl", tmp_path / "out/dev.parquet", tmp_path / "out")
    expected = [{"id": "u00", "codes": [[1, 2], [3, 4]], "duration": 0.05, "text": "A", "speaker": "u"}]
    assert rows_of(tmp_path / "out/dev.parquet") == rows_of(tmp_path / "out/dev.jsonl") == expected
    assert open_inputs(tmp_path / "out/dev.jsonl").spec == store.spec
    with pytest.raises(EspressoError, match="several files"):
        open_store(tmp_path / "out")


def test_the_duration_of_another_tools_tokens_follows_from_their_frame_shift(tmp_path):
    (tmp_path / "dev.txt").write_text("u 1 2 3\n")
    convert_store(open_store(tmp_path / "dev.txt"), "jsonl", tmp_path / "out", None, False, None, None)
    assert rows_of(tmp_path / "out/dev.jsonl") == [{"id": "u", "codes": [1, 2, 3]}]
    assert "Give --frame-shift" in refusal_here(CONVERT, "--to", "lhotse", tmp_path / "dev.txt", tmp_path / "out")
    run_here(CONVERT, "--to", "parquet", "--frame-shift", 0.08, tmp_path / "dev.txt", tmp_path / "out")
    assert rows_of(tmp_path / "out/dev.parquet") == [{"id": "u", "codes": [1, 2, 3], "duration": 0.24}]
    assert open_store(tmp_path / "out/dev.parquet").spec.frame_shift == 0.08


def test_bpe_pieces_do_not_pass_for_the_quantizers_codes(tmp_path):
    store = token_store(tmp_path / "dev", {"u": [1, 2, 3] * 20})
    run_here(CONVERT, "--to", "parquet", "--bpe-size", 303, store.path, tmp_path / "out")
    [row], found = rows_of(tmp_path / "out/dev.parquet"), open_store(tmp_path / "out/dev.parquet")
    assert len(row["codes"]) < sum(row["durations"]) == len(found["u"]) == 60
    assert found.spec.codes is None and found.knows_frame_shift


def test_json_lines_are_read_as_other_tools_save_them(tmp_path):
    text = '\ufeff{"codes": [[1.0, 70000]], "id": 5, "more": {}}\r\n\r\n{"id": "b", "codes": []}'
    (tmp_path / "dev.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert as_lists(open_store(tmp_path / "dev.jsonl.gz")) == {"5": [[1, 70000]], "b": []}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "b", "codes": [[1, 2', "line 2: .* not a whole JSON object"),
        ('{"id": "a", "codes": [[1, 2]]}', "'a' is there twice"),
        ('{"codes": [[1, 2]]}', "line 2: it has no `id`"),
        ('{"id": "b", "codes": [[1, -1]]}', "line 2: expected tokens"),
        ('{"id": "b", "codes": [[1, 2.5]]}', "line 2: expected tokens"),
        ('{"id": "b", "codes": [[1, 2], [3]]}', "line 2: expected tokens"),
        ('{"id": "b", "codes": "1 2"}', "line 2: expected tokens"),
        ('{"id": "b", "codes": [[1, 2, 3]]}', r"not as \[codebooks\]\[frames\]"),
        ('{"id": "b", "codes": [[1, 2]], "durations": [1, 1]}', "line 2: the durations"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(tmp_path, line, message):
    (tmp_path / "dev.jsonl").write_text(f'{{"id": "a", "codes": [[1, 2]]}}\n{line}\n')
    with pytest.raises(EspressoError, match=message):
        open_store(tmp_path / "dev.jsonl")


def test_a_title_above_the_rows_is_named(tmp_path):
    (tmp_path / "DEV.JSONL").write_text('# My tokens\n{"id": "a", "codes": [1]}\n')
    with pytest.raises(EspressoError, match="line 1: '# My tokens' is not"):
        open_store(tmp_path / "DEV.JSONL")


def test_parquet_that_is_cut_short_or_holds_no_tokens_is_refused(tmp_path):
    parquet.write_table(pa.table({"audio": [b"RIFF"]}), file := tmp_path / "dev.parquet")
    assert "no `id`, `codes`" in refusal_here(CONVERT, "--to", "text", file, tmp_path / "out")
    file.write_bytes(file.read_bytes()[:-5])
    assert "Check that the file is whole" in refusal_here(CONVERT, "--to", "text", file, tmp_path / "out")


def test_parquet_is_written_a_row_group_at_a_time(tmp_path):
    store = token_store(tmp_path / "dev", {f"u{number}": np.arange(1 << 18) % 300 for number in range(64)})
    tracemalloc.start()
    convert_store(store, "parquet", tmp_path / "out", None, False, None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert parquet.ParquetFile(tmp_path / "out/dev.parquet").num_row_groups == 16
    assert peak < 2 * 64 << 18


def test_datasets_opens_a_folder_of_bpe_pieces_whose_model_is_still_checked(tmp_path):
    import datasets

    store, out = token_store(tmp_path / "train", {"a": [1, 2, 2] * 20}).path, tmp_path / "out"
    run_here(CONVERT, "--to", "jsonl", "--dedup", "--bpe-size", 305, store, out)
    assert datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")["train"]["id"] == ["a"]
    again = ["--to", "jsonl", "--bpe-model", out / "bpe.model", store, tmp_path / "other"]
    assert "with --dedup too" in refusal_here(CONVERT, *again)


def test_several_splits_in_one_file_draw_a_warning(tmp_path):
    store = token_store(tmp_path / "all", {"a": [1], "b": [2]}).path
    for splits, warns in (("a train\nb test\n", True), ("a train\nb train\n", False)):
        (store / "utt2split").write_text(splits)
        assert ("several splits" in run_here(CONVERT, "--to", "parquet", store, tmp_path / f"{warns}")) == warns


def test_a_misnamed_column_and_transposed_codes_are_named(tmp_path):
    file, call = tmp_path / "in.jsonl", [CONVERT, "--to", "text", tmp_path / "in.jsonl", tmp_path / "out"]
    file.write_text('{"id": "a", "units": [1, 2]}\n')
    assert "line 1: it has no `codes`" in refusal_here(*call)
    file.write_text("".join(json.dumps({"id": key, "codes": [[1] * 30] * 2}) + "\n" for key in "ab"))
    assert "2 frames of 30 codebooks" in refusal_here(*call)
    file.write_text(json.dumps({"id": "a", "codes": [[1] * 30] * 2, "durations": [1, 1]}))
    assert open_store(file)["a"].shape == (2, 30)


def test_a_data_dirs_other_tables_become_columns(tmp_path):
    store, data = token_store(tmp_path / "dev", {"u00": [1]}), make_data_dir(tmp_path / "data", [800])
    (data / "spk2gender").write_text("u f\n")
    (data / "utt2lang").write_text("u00 de\n")
    run_here(CONVERT, "--to", "parquet", "--data-dir", data, store.path, tmp_path / "out")
    run_here(CONVERT, "--to", "jsonl", tmp_path / "out/dev.parquet", tmp_path / "out")
    [row] = rows_of(tmp_path / "out/dev.jsonl")
    assert (row["gender"], row["lang"]) == ("f", "de")


def test_a_copy_of_a_store_keeps_its_splits(tmp_path):
    store = token_store(tmp_path / "all", {"a": [1], "b": [2]}).path
    (store / "utt2split").write_text("a train\nb test\n")
    run_here(CONVERT, "--to", "store", store, tmp_path / "copy")
    assert (tmp_path / "copy/utt2split").read_text() == "a train\nb test\n"
