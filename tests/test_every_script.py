"""Two properties of every script: it loses nothing of the user's, and it calls nothing stale up to date."""

import ctypes
import gzip
import os
import random
import re
import shutil
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest
from inprocess import attempt_here, contents
from script_cases import CASES, EXEMPT, WorkDir, every_script
from support import ROOT

from espresso_ext.recipe.pipelines import make_alignments
from espresso_ext.runtime.provenance import InputFiles

SEED = os.environ.get("ESPRESSO_SEED", "0")
each_case = pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.out, marks=() if case.is_quick else pytest.mark.full) for case in CASES]
)


def with_two_iterations(*arguments):
    """The commands of make_alignments.py, whose 75 passes over the data would take most of these tests' time."""
    for script, *words in make_alignments(*arguments):
        yield [script, *(["--iterations", 2] if script == "steps/train_gmm.py" else []), *words]


@pytest.fixture(scope="module")
def shared_work(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("espresso_ext.recipe.pipelines.make_alignments", with_two_iterations)
        patch.chdir(tmp_path_factory.mktemp("scripts"))
        yield WorkDir()


@pytest.fixture
def work(shared_work, case):
    try:
        shared_work.make(case)
        yield shared_work
    finally:
        shared_work.restore()


def test_every_script_has_a_case():
    assert every_script() - EXEMPT.keys() == {case.script for case in CASES}
    assert len({case.out for case in CASES}) == len(CASES)


def files_of(path):
    """The file itself, or those below a folder. Hidden files are our bookkeeping."""
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    return [file for file in files if not any(part.startswith(".") for part in file.parts)]


def overwrite(file, content):
    """Leave the file's hard links as they are."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    file.write_bytes(content)


def lost_by(words, files):
    """Run a command. Which of the files are then neither in place, nor in a backup that the command has named?"""
    before = {file: file.read_bytes() for file in files}
    printed = attempt_here(*words).printed
    after = contents(Path())
    backups = [content for name, content in after.items() if ".backup/" in name and ".backup" in printed]
    lost = [str(file) for file, content in before.items() if content not in (after.get(str(file)), *backups)]
    return {" ".join(words): lost} if lost else {}


@each_case
def test_no_byte_of_the_users_is_lost(case, work):
    chance, out, lost = random.Random(SEED + case.out), Path(case.out), {}
    inputs = [Path(word) for word in dict.fromkeys(case.words("-")[1:]) if Path(word).exists()]
    ours = [file for file in files_of(out) if not (case.copy_of and Path(case.copy_of, file.name).exists())]

    # An input, a parent of one, or a file in one, as the output.
    places = {*inputs, *(path.parent for path in inputs), *(chance.choice(files_of(path)) for path in inputs)}
    for place in sorted(places):
        lost |= lost_by(case.words(str(place)), files_of(Path()))
        work.restore()

    # Its earlier output as an input and as the output. All but the records and logs is the user's now.
    for path in inputs:
        words = [case.out if word == str(path) else word for word in case.words()]
        lost |= lost_by(words, [file for file in files_of(out) if not {"step.json", "log"} & set(file.parts)])
        work.restore()

    # A folder of other files, some of which have the names of its own.
    other = Path("other", out.name)
    names = [file.relative_to(out) for file in ours] if out.is_dir() else [""]
    theirs = [other / name for name in (*names, *["notes", "partial/notes", "log/notes.log"] * out.is_dir())]
    if case.copy_of:
        shutil.copytree(case.copy_of, other)
    for file in theirs:
        overwrite(file, f"the user's {file}\n".encode())
    lost |= lost_by(case.words(str(other)), files_of(Path()))
    work.restore()

    # Its earlier output, after edits by hand.
    results = [file for file in ours or files_of(out) if file.name != "step.json"]
    edited = {*chance.sample(results, len(results) // 2), *chance.choices([f for f in results if "log" not in f.parts])}
    edited |= {out / "partial/notes", out / "log/notes.log"} if out.is_dir() else set()
    for file in edited:
        overwrite(file, (file.read_bytes() if file.exists() else b"") + f"mine {file}\n".encode())
    lost |= lost_by(case.words(), edited)
    assert not lost


@contextmanager
def opened_files():
    """The files below the current folder that any process opens during the block, as Linux's inotify reports them."""
    libc, in_open, opened = ctypes.CDLL(None), 0x20, set()
    if not hasattr(libc, "inotify_init1"):
        pytest.skip("needs inotify")
    folders = [Path(), *filter(Path.is_dir, Path().rglob("*"))]
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb") as events:  # noqa: PTH123
        watches = {libc.inotify_add_watch(events.fileno(), bytes(folder), in_open): folder for folder in folders}
        yield opened
        while header := events.read(16):
            watch, _, _, length = struct.unpack("iIII", header)
            opened.add(watches[watch] / os.fsdecode(events.read(length).rstrip(b"\0")))


def changed(content, chance):
    """The same size, with one letter or digit of a text, or one byte of a binary file, made another."""
    is_text = b"\0" not in content
    places = [found.start() for found in re.finditer(rb"[A-Za-z0-9](?=\W*$)", content, re.MULTILINE)] if is_text else []
    place = chance.choice(places or range(len(content) // 2, len(content)) or [0])
    old = content[place : place + 1]
    new = (b"1" if old == b"2" else b"2") if old.isdigit() else b"y" if old == b"x" else b"x"
    return content[:place] + new + content[place + 1 :]


def results_in(out):
    """The output's contents, but for the files that hold the time of their making."""
    files = [file for file in files_of(out) if not {"step.json", "log", "checkpoints"} & set(file.parts)]
    return {file: gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files}


def says_up_to_date(case):
    """With a launcher that fails at once, a step that would be redone costs nothing."""
    launches = re.search(r"add_(cmd|jobs)\(", (ROOT / case.script).read_text())
    try:
        status, printed = attempt_here(*case.words(), *(["--cmd", "false"] if launches else []))
    except (LookupError, TypeError, ValueError):  # A file of ours that was corrupted by hand may be refused so.
        return False
    return status == 0 and "(up to date)" in printed and not re.search(r"\(\d+\.\d s\)|is out of date", printed)


@each_case
def test_every_file_that_was_opened_is_declared_and_a_change_to_it_redoes_the_step(case, work, monkeypatch):
    # These checks for an outdated recognizer and for shared audio run every time. No result depends on what they open.
    monkeypatch.setattr("espresso_ext.recognition.packing.why_stale", lambda _: "")
    monkeypatch.setattr("espresso_ext.scoring.score.refuse_shared_audio", lambda *_: None)
    chance, out = random.Random(SEED + case.out), Path(case.out)
    if case.copy_of or not (out.is_dir() and list(out.rglob("step.json"))):
        assert "up to date" not in work.run(case)  # It keeps no record, and so works on every run.
        return
    with opened_files() as opened:
        assert says_up_to_date(case)
    assert not [file for file in opened if file.suffix in (".bin", ".ark") and file.stat().st_size > 4096]  # No store.
    expected = results_in(out)
    shutil.rmtree(out)
    with opened_files() as opened:
        work.run(case)
    work.restore()
    inputs = sorted(opened & set(files_of(Path())) - set(files_of(out)))
    assert inputs
    records = [InputFiles.recorded(file.parent) for file in out.rglob("step.json")]
    declared = {Path(file) for each in records for file in each.files | each.recordings}
    assert [str(file) for file in inputs if file.absolute() not in declared and file.name != "step.json"] == []

    ignored = {}
    for file in inputs:
        overwrite(file, content := changed(file.read_bytes(), chance))
        if says_up_to_date(case):
            ignored[file] = content
        work.restore()

    # Of a list of paths, or another step's record, a step may use only a part. The rest must then make no difference.
    assert [str(file) for file in ignored if file.name not in ("wav.scp", "step.json")] == []
    if ignored:
        for file, content in ignored.items():
            overwrite(file, content)
        shutil.rmtree(out)
        work.run(case)
        assert results_in(out) == expected, list(ignored)


def test_restoring_deletes_nothing_in_another_folder(shared_work, tmp_path, monkeypatch):
    (tmp_path / "mine").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        shared_work.restore()
    assert (tmp_path / "mine").exists()
