"""What users do to their corpora and data dirs between two runs. Nothing of theirs is lost, and nothing stays stale."""

import os
import shutil
from pathlib import Path

import pytest
import soundfile
from inprocess import contents, refusal_here, run_here
from script_cases import write_corpus
from support import noise, refusal, run

from espresso_ext.data.datadir import DataDir, read_tables

TEMPLATE, IMPORT = "egs/TEMPLATE/run.sh", "utils/import_data.py"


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
