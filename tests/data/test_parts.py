import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from support import make_data_dir, run

from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.data.tools.split import choose_sets, job_parts


def listed(folder, speakers, splits=None):
    """A data dir with these durations for each speaker, and no audio."""
    seconds = {f"s{i}-{j}": str(each) for i, lengths in enumerate(speakers) for j, each in enumerate(lengths)}
    tables = {name: dict.fromkeys(seconds, "x") for name in ("wav.scp", "text")} | {"utt2dur": seconds}
    tables |= {"utt2spk": {key: key.split("-")[0] for key in seconds}} | ({"utt2split": splits} if splits else {})
    write_tables(Path(folder), tables)
    return DataDir(Path(folder))


@given(st.lists(st.lists(st.integers(1, 20), min_size=3, max_size=6), min_size=1, max_size=30), st.integers(1, 3))
def test_splits_and_parts_hold_every_utterance_once(speakers, count):
    with tempfile.TemporaryDirectory() as folder:
        data = listed(folder, speakers)
        (sets, how), parts = choose_sets(data, 0.1, 0), job_parts(data, count, by_speaker=len(speakers) >= count)
    for groups in (sets, parts):
        assert sorted(key for keys in groups.values() for key in keys) == list(data.audio) and all(groups.values())
    voices = sum(len({key.split("-")[0] for key in keys}) for keys in sets.values())
    assert len(parts) == count and (voices == len(speakers) or "by utterance" in how)
    assert "by speaker" in how or len(speakers) < 6


def test_a_given_test_set_is_kept_and_dev_comes_out_of_train(tmp_path):
    sets, how = choose_sets(listed(tmp_path, [[5, 5]] * 21, {"s3-0": "test", "s3-1": "test"}), 0.1, 0)
    assert sets["test"] == ["s3-0", "s3-1"] and len(sets["dev"]) == 4 and how == "test as given, dev chosen by speaker"


def test_a_corpus_that_is_all_marked_as_dev_is_split_afresh_with_a_word(tmp_path):
    sets, how = choose_sets(listed(tmp_path, [[5]] * 5, {f"s{i}-0": "dev" for i in range(5)}), 0.1, 0)
    assert len(sets["train"]) == 3 and how.startswith("all of it is marked as dev, so it is split afresh")


def test_fixing_keeps_what_all_tables_have_and_loses_no_old_line(tmp_path):
    data = make_data_dir(tmp_path / "data", [800] * 3)
    (data / "text").write_text(old := "u02 C\nu00 A\nu00 A\nu01 B\nu01 E\nghost D\n")
    done = run("utils/fix_data_dir.py", data)
    assert DataDir(data).text() == {"u00": ["A"], "u02": ["C"]} and DataDir(data).validate()
    assert all(name in done.stderr for name in ("differing lines for u01", "ghost"))
    run_here("utils/fix_data_dir.py", data)
    assert (data / ".backup/1/text").read_text() == old


def test_subsets_combine_into_the_whole_but_not_with_clashing_ids(tmp_path):
    data = make_data_dir(tmp_path / "data", [900, 800, 1000])
    (tmp_path / "list").write_text("u02\r\n")
    run_here("utils/subset_data_dir.py", "--shortest", "--utterances", 2, data, tmp_path / "a")
    run_here("utils/subset_data_dir.py", "--utt-list", tmp_path / "list", data, tmp_path / "b")
    (tmp_path / "b/segments").write_text("u02 u02 0 -1\n")
    run_here("utils/combine_data_dirs.py", tmp_path / "a", tmp_path / "b", tmp_path / "both")
    assert DataDir(tmp_path / "both").durations() == pytest.approx(DataDir(data).durations())
    other = make_data_dir(tmp_path / "other", [500])
    assert "differ on u00" in refusal_here("utils/combine_data_dirs.py", data, other, tmp_path / "clash")
