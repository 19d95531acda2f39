"""What users do to their corpora and data dirs between two runs. Nothing of theirs is lost, and nothing stays stale."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import soundfile
from inprocess import contents, refusal_here, run_here
from script_cases import write_corpus
from support import ROOT, noise, refusal, run

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tools.parts import read_tables

TEMPLATE, IMPORT, RELEASE = "egs/TEMPLATE/run.sh", "utils/import_data.py", "33e380d"


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(Path("corpus"))


def edit(file, old, new):
    """Replace the first `old` in a file, and return its new text."""
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new, 1))
    return Path(file).read_text()


def test_a_recipe_keeps_an_edited_transcript_and_does_not_import_its_own_train_set():
    options = ["--work-dir", "w", "--stop-stage", 1, "--nj", 1]
    run(TEMPLATE, *options, "--corpus-dir", "corpus/list.csv")
    edited = edit("w/data/train/text", " yes", " maybe")
    assert "keeping your edits" in run(TEMPLATE, *options, "--corpus-dir", "corpus/list.csv").stderr
    assert Path("w/data/train/text").read_text() == edited
    before = {folder: read_tables(folder.parent) for folder in Path("w/data").glob("*/wav.scp")}
    assert "from which it is made" in refusal(TEMPLATE, *options, "--corpus-dir", "w/data/train")
    assert {folder: read_tables(folder.parent) for folder in before} == before


def test_a_subset_does_not_replace_its_input():
    run_here(IMPORT, "corpus/list.csv", "all")
    run_here("utils/subset_data_dir.py", "--utterances", 10, "all", "data")
    before = contents(Path("data"))
    assert "from which it is made" in refusal_here("utils/subset_data_dir.py", "--utterances", 5, "data", "data")
    assert contents(Path("data")) == before


def test_an_imported_kaldi_dir_keeps_its_other_tables():
    run_here(IMPORT, "corpus/list.csv", "kaldi")
    for name, value in (("spk2age", 31), ("spk2gender", "f")):
        Path("kaldi", name).write_text("".join(f"s{number} {value}\n" for number in range(4)))
    run_here(IMPORT, "kaldi", "data")
    assert all(Path("data", name).read_text() == Path("kaldi", name).read_text() for name in ("spk2age", "spk2gender"))


@pytest.mark.full
@pytest.mark.parametrize("step", ["steps/make_mfcc.py", "steps/dump_features.py --encoder fbank"])
def test_other_audio_of_the_same_size_and_time_is_noticed(step):
    for seed, name in enumerate(("clean", "noisy", "third")):
        Path(name).mkdir()
        soundfile.write(f"{name}/u0.wav", noise(8000, seed), 16000)
        os.utime(f"{name}/u0.wav", (1e9, 1e9))
    Path("clean/utt2spk").write_text("u0 s\n")

    def features_of(source):
        Path("clean/wav.scp").write_text(f"u0 {source}\n")
        run_here(*step.split(), "clean", "out")
        [file] = [*Path("out").glob("*.ark"), *Path("out").glob("*.bin")]
        return file.read_bytes()

    clean, noisy, piped = (features_of(source) for source in ("clean/u0.wav", "noisy/u0.wav", "cat third/u0.wav |"))
    assert len({clean, noisy, piped}) == 3
    shutil.copyfile("clean/u0.wav", "third/u0.wav")
    assert features_of("cat third/u0.wav |") == clean


def test_a_later_stage_notices_a_replaced_recording():
    options = ["--work-dir", "w", "--nj", 1, "--corpus-dir", "corpus/list.csv"]
    run(TEMPLATE, *options, "--stop-stage", 1)
    recording = next(iter(DataDir(Path("w/data/test")).audio.values())).source
    soundfile.write(recording, noise(soundfile.info(recording).frames), 16000)
    message = refusal(TEMPLATE, *options, "--stage", 7)
    assert Path(recording).name in message and "give --stage 1" in message


def test_a_run_that_does_not_import_says_what_it_would_miss():
    options = ["--work-dir", "w", "--nj", 1, "--stop-stage", 1]
    run(TEMPLATE, *options, "--corpus-dir", "corpus/list.csv")
    assert "without this run's --skip-bad" in refusal(TEMPLATE, *options, "--skip-bad")
    later = [*options, "--stage", 9, "--stop-stage", 9, "--corpus-dir"]
    assert "without this run's --corpus-dir" in refusal(TEMPLATE, *later, "corpus")
    assert not run(TEMPLATE, *later, Path("corpus/list.csv").absolute()).stderr
    edit("corpus/list.csv", "YES", "MAYBE")
    assert "give --stage 1, and any --corpus-dir" in refusal(TEMPLATE, *options)
    run(TEMPLATE, *options, "--corpus-dir", "corpus/list.csv")


def released_script(name):
    """A copy of a script as the last release had it, which is what a user's recipe holds."""
    shown = subprocess.run(["git", "show", f"{RELEASE}:{name}"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip(f"needs the commit {RELEASE} in git's history")
    (script := Path("prepare.py").absolute()).write_bytes(shown.stdout)
    return str(script)


def test_a_released_asterisk_recipe_keeps_edits():
    names = [file.stem for file in Path("corpus").glob("*.wav")]
    Path("corpus/core-sounds-en.txt").write_text("".join(f"{name}: Press {name[-2:]}.\n" for name in names))
    run(script := released_script("egs/asterisk/local/prepare.py"), "corpus", "data")
    edited = {file: edit(file, "PRESS", "PUSH") for file in ("data/train/text", "data/local/lm_text.txt")}
    assert "keeping your edits" in run(script, "corpus", "data").stderr
    assert {file: Path(file).read_text() for file in edited} == edited


def test_a_released_an4_recipe_keeps_edits_or_backs_them_up(an4):
    run(script := released_script("egs/an4/local/prepare.py"), an4, "data")
    lexicon, lm = (edit(f"data/local/{name}", "YES", "YEAH") for name in ("lexicon.txt", "lm.arpa"))
    assert ".backup/1" in run(script, an4, "data").stderr
    assert Path("data/local/lexicon.txt").read_text() == lexicon
    assert Path("data/local/.backup/1/lm.arpa").read_text() == lm
    assert ".backup" not in run(script, an4, "data").stderr
