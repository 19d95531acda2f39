import os
import shutil

import pytest

from espresso_ext.runtime import provenance
from espresso_ext.runtime.errors import EspressoError, as_script
from espresso_ext.runtime.files import Fingerprint, digest, digest_files
from espresso_ext.runtime.output import Output, files_of_step
from espresso_ext.runtime.provenance import changed_inputs, steps_behind, why_stale


def step(folder, files=(), recordings=()):
    """Run a step whose fingerprint names its files but shows none of their contents, and return whether it worked."""
    built = []

    def build(out):
        built.append(out)
        (out.work / "result").write_text("".join(file.read_text() for file in files))
        return {"summary": "done"}

    with as_script():
        Output(folder, "step", {}, {"all": Fingerprint("", files, recordings)}).make(build)
    return bool(built)


def files(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(name * 5000)
    return [folder / name for name in names]


@pytest.mark.parametrize("way", ["files", "recordings"])
def test_a_changed_input_is_named_until_the_step_is_redone(tmp_path, way):
    inputs = {way: files(tmp_path, "a", "b")}
    assert step(tmp_path / "out", **inputs)
    os.utime(tmp_path / "a", (5, 5))
    assert changed_inputs(tmp_path / "out") == [] and not step(tmp_path / "out", **inputs)
    (tmp_path / "b").write_text("c" * 5000)
    assert changed_inputs(tmp_path / "out") == [tmp_path / "b"] and step(tmp_path / "out", **inputs)
    (tmp_path / "a").unlink()
    assert changed_inputs(tmp_path / "out") == []


def test_a_failed_rerun_leaves_the_old_result_valid_for_the_old_input(tmp_path):
    [file] = files(tmp_path, "a")
    step(tmp_path / "out", files=[file])
    file.write_bytes(b"\xff")
    with pytest.raises(UnicodeDecodeError):
        step(tmp_path / "out", files=[file])
    assert not step(tmp_path / "out", files=files(tmp_path, "a"))


def test_the_files_of_a_fingerprint_and_of_those_in_its_list_are_recorded(tmp_path):
    first, second = files(tmp_path, "a", "b")
    inputs = {"both": digest([digest_files(first), "text"], [second, tmp_path / "missing"]), "none": digest(1)}
    Output(tmp_path / "out", "step", {}, inputs).make(lambda out: {"summary": "done"})
    assert list(provenance.find_record(tmp_path / "out")["read"]) == ["../a", "../b"]


def test_the_steps_behind_a_folder_come_in_the_order_in_which_they_ran(tmp_path):
    step(tmp_path / "first", files(tmp_path, "a"))
    for name in ("second", "unused"):
        step(tmp_path / name, [tmp_path / "first/result"])
    step(tmp_path / "third", [tmp_path / "second/result", tmp_path / "first/result"])
    found = steps_behind([tmp_path / "third", tmp_path / "missing", tmp_path / "second"])
    assert found == [tmp_path / name for name in ("first", "second", "third")]


def test_a_copied_work_dir_follows_its_own_files_and_the_same_outside_ones(tmp_path):
    [inside, audio], [outside] = files(tmp_path / "work", "text", "audio"), files(tmp_path, "lm")
    step(tmp_path / "work/exp", [inside, outside], recordings=[audio])
    copy = shutil.copytree(tmp_path / "work", tmp_path / "far/away", copy_function=shutil.copy)
    inside.write_text("changed in the original")
    assert changed_inputs(copy / "exp") == []
    for file in (copy / "text", outside, audio):
        file.write_text("changed")
    assert set(changed_inputs(copy / "exp")) == {copy / "text", outside, audio}


def test_moved_recordings_are_no_change_but_others_of_the_same_size_and_time_are(tmp_path):
    step(tmp_path / "out", recordings=files(tmp_path / "clean", "a"))
    moved = (tmp_path / "clean").rename(tmp_path / "moved") / "a"
    assert not step(tmp_path / "out", recordings=[moved])
    (noisy := tmp_path / "a").write_text("b" * 5000)
    shutil.copystat(moved, noisy)
    assert step(tmp_path / "out", recordings=[noisy])


def test_an_edit_of_an_earlier_steps_file_redoes_the_step(tmp_path):
    step(tmp_path / "first", files(tmp_path, "a"))
    step(tmp_path / "second", files_of_step(tmp_path / "first"))
    (tmp_path / "first/result").write_text("by hand")
    assert changed_inputs(tmp_path / "second") == [tmp_path / "first/result"]
    assert step(tmp_path / "second", files_of_step(tmp_path / "first"))


def test_a_step_does_not_replace_what_its_input_was_made_from(tmp_path):
    step(tmp_path / "first", files(tmp_path, "a"))
    step(tmp_path / "second", [tmp_path / "first/result", *files(tmp_path, "b")])
    with pytest.raises(EspressoError, match="first/result, from which it is made"):
        step(tmp_path / "first", [tmp_path / "second/result"])


def test_the_record_stays_small_for_many_recordings(tmp_path):
    recordings = [tmp_path / f"{number:04d}.wav" for number in range(2000)]
    for file in recordings:
        file.write_text(file.name)
    step(tmp_path / "out", recordings=recordings)
    recordings[-1].write_text("changed")
    assert changed_inputs(tmp_path / "out") == recordings[-1:]
    assert (tmp_path / "out/step.json").stat().st_size < 50_000
    assert (tmp_path / "out" / provenance.OVERFLOW).stat().st_size < 30 * len(recordings)


def test_inputs_past_the_limit_are_known_by_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "_MAX_HASHED_BYTES", 6000)
    step(tmp_path / "out", recordings=(recordings := files(tmp_path, "a", "bb")))
    assert changed_inputs(tmp_path / "out") == []
    for file in recordings:
        os.utime(file, (5, 5))
    assert changed_inputs(tmp_path / "out") == [tmp_path / "bb"]


def test_a_record_without_files_names_no_change_and_its_step_is_redone_once(tmp_path):
    step(tmp_path / "out")
    assert changed_inputs(tmp_path / "out") == changed_inputs(tmp_path / "missing") == []
    read = files(tmp_path, "a")
    assert step(tmp_path / "out", read) and not step(tmp_path / "out", read)


@pytest.mark.parametrize(("first", "is_stale"), [("work/data/lm", True), ("other/lm", False)])
def test_a_result_is_stale_if_a_step_before_it_in_its_work_dir_read_a_file_that_changed(tmp_path, first, is_stale):
    def copy(file, folder):
        def build(out):
            (out.work / "copy").write_bytes(file.read_bytes())
            return {"summary": "copied"}

        Output(folder, "copy", {}, {"file": digest_files(file)}).make(build)
        return folder / "copy"

    (text := tmp_path / "text").write_text("old")
    result = copy(copy(copy(text, tmp_path / first), tmp_path / "work/exp/graph"), tmp_path / "work/exp/score").parent
    assert not why_stale(result)
    text.write_text("new")
    assert bool(why_stale(result)) == is_stale
    copy(text, tmp_path / first)
    (link := tmp_path / "work/exp/deeper/link").parent.mkdir()
    link.symlink_to(result)
    assert "lm/copy changed after" in why_stale(result) == why_stale(link)
    assert not why_stale(shutil.copytree(result, tmp_path / "elsewhere"))
