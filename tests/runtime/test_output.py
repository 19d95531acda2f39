import itertools
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from inprocess import contents
from support import make_store

from espresso_ext.runtime import stamps
from espresso_ext.runtime.errors import EspressoError, EspressoWarning
from espresso_ext.runtime.files import checksum
from espresso_ext.runtime.output import Output, finished

pytestmark = pytest.mark.filterwarnings("ignore::espresso_ext.runtime.errors.EspressoWarning")


def make(path, name="a", setting=1, source="x", fail=False):
    """What the step found in its work folder, or None if it was skipped."""
    found = []

    def build(out):
        found.append(sorted(file.name for file in out.work.glob("[!.]*")))
        (out.work / name).write_text("whole")
        if fail:
            raise KeyboardInterrupt
        return {"summary": "done", "warnings": ["mind this"]}

    Output(path, "step", {"setting": setting}, {"source": source}).make(build)
    return found[0] if found else None


def test_a_finished_step_is_skipped_but_repeats_its_warnings(tmp_path, capsys):
    assert make(tmp_path) == []
    with pytest.warns(EspressoWarning, match="mind this"):
        assert make(tmp_path) is None
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("change", [{"setting": 2}, {"source": "y"}])
def test_a_change_replaces_the_steps_own_files_only(tmp_path, change):
    make(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert make(tmp_path, "b", **change) == []
    assert {file.name for file in tmp_path.glob("[!.]*")} == {"b", "notes.txt", "step.json"}


@pytest.mark.parametrize(("setting", "found"), [(1, ["a"]), (2, [])])
def test_interrupted_work_is_kept_for_the_same_settings_only(tmp_path, setting, found):
    with pytest.raises(KeyboardInterrupt):
        make(tmp_path, fail=True)
    with pytest.raises(EspressoError, match=r"(?s)unfinished.*Stage 3"):
        finished(tmp_path, "a", "it", 3)
    assert make(tmp_path, setting=setting) == found


def test_a_failed_rerun_loses_nothing(tmp_path):
    make(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        make(tmp_path, "b", setting=2, fail=True)
    assert make(tmp_path) is None


def test_a_damaged_output_is_made_again(tmp_path):
    make(tmp_path)
    (tmp_path / "a").write_text("cut")
    assert make(tmp_path) == []
    assert (tmp_path / "a").read_text() == "whole"


def test_other_folders_are_not_written_into(tmp_path):
    (tmp_path / "wav.scp").write_text("precious")
    with pytest.raises(EspressoError, match="did not write"):
        make(tmp_path)
    make(tmp_path / "out")
    with pytest.raises(EspressoError, match="output of step"):
        Output(tmp_path / "out", "other", {}, {}).make(lambda out: {})


def test_a_commit_that_is_cut_short_at_any_point_is_finished_by_the_next_run(tmp_path, monkeypatch):
    def build(out):
        builds.append(out.path)
        for name in "abc":
            (out.work / name).write_text("new")
        return {"summary": "done"}

    def replace(source, target):
        if target.parent == folder and next(moves) == cut:
            raise KeyboardInterrupt
        return os.replace(source, target)  # noqa: PTH105

    for cut in range(4):
        make(folder := tmp_path / str(cut), "old")
        out, builds, moves = Output(folder, "step", {}, {}), [], itertools.count()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", replace)
            out.make(build)
        assert not (folder / "step.json").exists()
        out.make(build)
        assert len(builds) == 1 and {file.name for file in folder.glob("[!.]*")} == {"a", "b", "c", "step.json"}


def write(path, editable=False, source="x", **files):
    """A step that writes `files`, and whether it did."""
    built = []

    def build(out):
        built.append(out)
        for name, text in files.items():
            (out.work / name).write_text(text)
        out.log.mkdir(exist_ok=True)
        (out.log / "it.1.log").write_text(source)
        return {"summary": "done"}

    Output(path, "step", {}, {"source": source}, editable=editable).make(build)
    return bool(built)


def test_a_changed_file_is_kept_in_a_backup_before_it_is_made_again(tmp_path):
    write(tmp_path, a="ours")
    (tmp_path / "a").write_text("mine")
    with pytest.warns(EspressoWarning, match=r"moved .*/a to .*\.backup/1"):
        assert write(tmp_path, a="ours")
    assert (tmp_path / "a").read_text() == "ours" and (tmp_path / ".backup/1/a").read_text() == "mine"


def test_an_edit_is_kept_until_our_version_of_that_file_changes_too(tmp_path):
    write(tmp_path, True, text="ours", other="1", durations="1")
    (tmp_path / "text").write_text("mine")
    (tmp_path / "durations").unlink()
    with pytest.warns(EspressoWarning, match=r"keeping your edits to .*/text"):
        assert not write(tmp_path, True, text="ours", other="1", durations="1")
    with pytest.warns(EspressoWarning, match=r"keeping your edits to .*/text"):
        assert write(tmp_path, True, "y", text="ours", other="2")
    with pytest.raises(EspressoError, match=r"you have edited .*/text, and what it was made from has changed too"):
        write(tmp_path, True, "z", text="newer", other="3")
    assert [(tmp_path / name).read_text() for name in ("text", "other")] == ["mine", "2"]
    (tmp_path / "text").unlink()
    write(tmp_path, True, "z", text="newer", other="3")
    assert [(tmp_path / name).read_text() for name in ("text", "other")] == ["newer", "3"]


def test_a_file_put_in_the_folder_of_a_failed_run_is_not_overwritten(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        make(tmp_path, fail=True)
    (tmp_path / "text").write_text("mine")
    with pytest.raises(EspressoError, match=r"would overwrite .*/text"):
        write(tmp_path, True, text="ours")
    assert (tmp_path / "text").read_text() == "mine"


@pytest.mark.parametrize("name", ["partial/notes", "partial/.notes", "log/notes.log", "log/it.1.log", "partial"])
def test_the_users_files_under_the_names_of_our_scratch_folders_are_kept(tmp_path, name):
    write(tmp_path, a="ours")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert not write(tmp_path, a="ours") and write(tmp_path, source="y", a="ours")
    assert (tmp_path / ".backup/1" / name).read_text() == "mine"


@pytest.mark.parametrize("source", ["x", "y"])
def test_after_a_kill_only_the_jobs_own_logs_are_removed(tmp_path, source):
    with pytest.raises(KeyboardInterrupt):
        Output(tmp_path, "step", {}, {"source": "x"}).make(lambda out: signal.default_int_handler(0, None))
    (tmp_path / "log").mkdir()
    for name, text in {"job.sh": "ours", "job.1.log": "ours", "notes.log": "mine", "my.sh": "mine"}.items():
        (tmp_path / "log" / name).write_text(text)
    write(tmp_path, source=source, a="1")
    write(tmp_path, source="z", a="2")
    assert contents(tmp_path / ".backup") == {"1/log/notes.log": b"mine", "1/log/my.sh": b"mine"}
    assert not (tmp_path / "log/job.sh").exists()


def test_our_own_logs_are_replaced_without_a_backup(tmp_path):
    write(tmp_path, a="ours")
    write(tmp_path, source="y", a="newer")
    assert (tmp_path / "log/it.1.log").read_text() == "y" and not (tmp_path / ".backup").exists()


@pytest.mark.parametrize("editable", [False, True])
@pytest.mark.parametrize("record", ["", "{", "[]", "null", "{}", '{"version": 1}', '{"version": 1, "files": 3}', "\0"])
def test_a_damaged_record_blocks_no_rerun(tmp_path, record, editable):
    write(tmp_path, editable, a="ours")
    (tmp_path / "step.json").write_text(record)
    assert write(tmp_path, editable, a="newer") and not write(tmp_path, editable, a="newer")
    assert (tmp_path / "a").read_text() == "newer" and (tmp_path / ".backup/1/a").read_text() == "ours"


def test_a_later_releases_record_is_refused(tmp_path):
    (tmp_path / "step.json").write_text('{"version": 2}')
    with pytest.raises(EspressoError, match="Upgrade"):
        make(tmp_path)


def test_a_large_file_is_hashed_only_when_its_stamp_is_new(tmp_path, monkeypatch):
    hashed = []
    monkeypatch.setattr(stamps, "checksum", lambda file: hashed.append(file.name) or checksum(file))

    def hashes_in_a_run():
        hashed.clear()
        make_store(tmp_path, {"u": np.ones((9000, 1), np.float32)})
        return hashed.count("00000.bin")

    assert [hashes_in_a_run(), hashes_in_a_run()] == [0, 0]
    os.utime(tmp_path / "00000.bin", (5, 5))
    assert [hashes_in_a_run(), hashes_in_a_run()] == [1, 0]
    record = json.loads((tmp_path / "step.json").read_text())
    del record["modified"]  # As the first release wrote it.
    (tmp_path / "step.json").write_text(json.dumps(record))
    assert [hashes_in_a_run(), hashes_in_a_run()] == [1, 0]
