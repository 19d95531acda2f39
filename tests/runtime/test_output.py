import itertools
import json
import os
from pathlib import Path

import pytest

from espresso_ext.runtime.errors import EspressoError, EspressoWarning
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


def test_what_an_earlier_release_made_stays_up_to_date(tmp_path):
    make(tmp_path)
    record = json.loads((tmp_path / "step.json").read_text())
    (tmp_path / "step.json").write_text(json.dumps({name: record[name] for name in record if name != "checksums"}))
    out = Output(tmp_path, "step", {"setting": 1}, {"source": "in a new way"}, formerly={"source": "x"})
    assert out.make(lambda out: pytest.fail("made again"))["summary"] == "done"
