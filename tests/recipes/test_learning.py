"""Miniatures of --adapt-layers, --init and --untranscribed, mostly on a language whose letters are tones."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from inprocess import refusal_here
from safetensors.torch import load_file
from support import RECIPE, command, noise, refusal, run, short_prompts, tiny_model, wait_for

from espresso_ext import Recognizer, Tokenizer, open_store
from espresso_ext.acoustic.model import load_model
from espresso_ext.data.datadir import DataDir, Utterance, keep, read_tables, write_data_dir, write_tables
from espresso_ext.data.tables import read_table
from espresso_ext.scoring.comparison import read_scores

TEMPLATE = "egs/TEMPLATE/run.sh"
PITCHES = {"a": 300, "b": 700, "d": 1300, "o": 2200, "u": 3300, " ": 0}
WORDS = ["ab", "bad", "do", "boda", "oba", "dab"]
QUICK = ["--stage", 2, "--nj", 1, "--report", "false", "--score-gmm", "false", "--score-encoder", "false"]
FBANK = ["--encoder", "fbank", "--codebook-size", 24]
SMALL = ["--am-options", "--hidden-size 48 --epochs 12 --max-tokens 1000 --lr 1e-2"]


def speak(folder, count, seed, words=WORDS):
    random, utterances, ticks = np.random.default_rng(seed), [], np.arange(1920)
    folder.mkdir(parents=True)
    for number in range(count):
        said = random.choice(words, 4).tolist()
        pitches = [PITCHES[each] * random.uniform(0.97, 1.03) for each in f" {' '.join(said)} "]
        wave = np.concatenate([0.4 * np.sin(ticks * pitch * np.pi / 8000) for pitch in pitches])
        utterances.append(Utterance(f"{folder.name}-{number:03d}", folder.name, folder / f"{number}.wav", said))
        soundfile.write(utterances[-1].audio, wave + noise(len(wave), 1000 * seed + number) / 20, 16000)
    return utterances


def corpus(work, train, seed=0, words=WORDS):
    for number, (name, count) in enumerate({"train": train, "dev": 8, "test": 8}.items(), seed):
        write_data_dir(work / "data" / name, speak(work / "audio" / name, count, number, words))
    return ["--work-dir", work, *QUICK]


def wer(work):
    return read_scores(work / "exp/latest/score")["test"]["wer"]


@pytest.mark.full
def test_an_adapted_encoder_beats_the_frozen_one_and_travels_with_its_recognizer(tmp_path):
    tiny_model(tmp_path / "encoder", "Wav2Vec2BertModel")
    options = [*corpus(work := tmp_path / "work", 50), "--encoder", tmp_path / "encoder", "--layer", 2, *SMALL]
    options += ["--criterion", "ctc", "--codebook-size", 8, "--precision", "fp32"]
    run(TEMPLATE, *options, "--adapt-layers", 0)
    frozen = wer(work)
    run(TEMPLATE, *options, "--adapt-layers", 1, "--adapt-options", "--epochs 15 --encoder-lr 3e-3 --max-tokens 500")
    assert wer(work) < min(frozen, 15)

    [adapted] = work.glob("exp/*-adapted2to2*/encoder-fp32")
    old, new = (load_file(folder / "model.safetensors") for folder in (tmp_path / "encoder", adapted))
    changed = {name.split(".")[2] for name in new if not torch.equal(old[name], new[name])}
    assert changed == {"1"} and not any(".layers.2." in name for name in new)
    assert not list(adapted.rglob("*.pt"))
    assert (adapted / "model.safetensors").stat().st_mode == (adapted / "config.json").stat().st_mode

    shutil.copytree(work / "exp/latest/recognizer", tmp_path / "copy")
    expected = read_table(work / "exp/latest/score/hyp.txt", "utterance [words...]")["test-000"]
    for folder in (work / "exp", tmp_path / "encoder"):
        shutil.rmtree(folder)
    assert (
        "--precision fp32" in run(TEMPLATE, "--work-dir", work, *QUICK, "--init", tmp_path / "copy", "--dry-run").stdout
    )
    assert len(Tokenizer.load(tmp_path / "copy/quantizer")(work / "audio/test/0.wav"))
    assert Recognizer.load(tmp_path / "copy", detect_speech=False)(work / "audio/test/0.wav").text == expected


@pytest.mark.full
def test_adapting_resumes_after_a_kill_and_gives_the_same_encoder(tiny_encoder, tmp_path):
    corpus(tmp_path, 20)
    flags = ["--encoder", tiny_encoder, "--layer", 2, "--adapt-layers", 2, "--epochs", 12, "--hidden-size", 16]
    step = ["steps/adapt_encoder.py", *flags, tmp_path / "data/train", tmp_path / "data/dev", tmp_path / "frozen"]
    run(*step, tmp_path / "whole")
    with subprocess.Popen(command(*step, tmp_path / "killed"), start_new_session=True) as process:
        wait_for((tmp_path / "killed/partial/.checkpoints/checkpoint_last.pt").exists)
        os.killpg(process.pid, signal.SIGKILL)
    run(*step, tmp_path / "killed")
    assert "Loaded checkpoint" in (tmp_path / "killed/log/adapt_encoder.1.log").read_text()
    whole, killed = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "killed"))
    assert all(torch.equal(whole[name], killed[name]) for name in whole)


@pytest.fixture(scope="module", params=["cross_entropy", "lattice_free_mmi", "ctc"])
def first(request, tmp_path_factory):
    work = tmp_path_factory.mktemp("first")
    run(TEMPLATE, *corpus(work, 50), *FBANK, *SMALL, "--criterion", request.param)
    shutil.copytree(work / "exp/latest/recognizer", copy := tmp_path_factory.mktemp("given") / "my recognizer")
    shutil.rmtree(work)
    return copy


@pytest.mark.full
def test_three_updates_are_enough_when_they_start_from_a_copied_recognizer(first, tmp_path):
    options = [*corpus(tmp_path, 12, seed=10, words=[*WORDS, "dob"]), "--am-options", "--epochs 1"]
    done = run(TEMPLATE, *options, "--init", first)
    assert "skipped: --init brings its own" in done.stdout
    assert (tmp_path / "exp/latest/quantizer").resolve() == first / "quantizer"
    assert wer(tmp_path) < 15
    assert re.search(rf"weight \S+: {first}/lm.arpa", done.stdout)
    old, new = (load_model(file) for file in (first / "final.1.pt", tmp_path / "exp/latest/model/final.pt"))
    before, after = old.network.state_dict(), new.network.state_dict()
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert "tdnn.0.tdnn.weight" in changed and not any("running" in name for name in changed)
    assert ("fc_out.weight" in changed) == (new.objective.name == "ctc")
    assert "the recognizer decides --layer" in refusal(TEMPLATE, *options, "--init", first, "--layer", 3)


@pytest.mark.full
def test_a_student_learns_from_untranscribed_audio_but_never_from_held_out_audio(tmp_path):
    """This has real speech, since the voice detector finds none in tones."""
    short_prompts(tmp_path)
    data, more = tmp_path / "data", tmp_path / "more"
    whole = DataDir((data / "train").rename(tmp_path / "whole"))
    write_tables(data / "train", keep(read_tables(whole.path), list(whole.audio)[::2]))
    more.mkdir()
    for key in list(whole.audio)[1::4]:
        shutil.copyfile(whole.audio[key].source, more / f"{key}.wav")
    for name in ("dev", "test"):
        longest = max(DataDir(data / name).audio.values(), key=lambda each: each.duration())
        shutil.copyfile(longest.source, more / f"copy-of-{name}.wav")
    options = ["--work-dir", tmp_path, *QUICK, "--layer", 7, "--quantizer", "kmeans-1x100", "--precision", "int8"]
    done = run(RECIPE, *options, "--distill", "--untranscribed", more, "--am-options", "--hidden-size 32 --epochs 3")

    [labelled], [train] = data.glob("auto*"), data.glob("train-auto*[0-9]")
    left_out = (labelled / "left_out.txt").read_text()
    assert all(re.search(rf"copy-of-{name}.* has the audio of .*data/{name}\n", left_out) for name in ("dev", "test"))
    auto, truth = DataDir(labelled), whole.text()
    right = [truth[Path(auto.audio[key].source).stem] == words for key, words in auto.text().items()]
    assert sum(right) > len(right) / 4 > 10
    assert DataDir(train).audio.keys() == auto.audio.keys() | DataDir(data / "train").audio.keys()
    stores = json.loads((tmp_path / "exp/latest/model/stores.json").read_text())["train"]
    assert all(open_store(stores[name]).keys() == DataDir(train).audio.keys() for name in ("inputs", "teacher"))
    assert done.stdout.splitlines()[-1].startswith("%WER")


@pytest.mark.full
def test_a_word_added_to_the_lexicon_redoes_the_graph_and_no_model(tmp_path):
    (lexicon := tmp_path / "lexicon.txt").write_text("".join(f"{word} {' '.join(word.upper())}\n" for word in WORDS))
    options = [*corpus(tmp_path, 20), *FBANK, "--lexicon", lexicon, "--criterion", "lattice_free_mmi"]
    options += ["--am-options", "--hidden-size 16 --epochs 1", "--stop-stage", 6]

    def made():
        run(TEMPLATE, *options)
        files = [*tmp_path.glob("exp/**/final.*"), *tmp_path.glob("exp/**/HCLG.fst")]
        return {file: file.stat().st_mtime_ns for file in files}

    before = made()
    lexicon.write_text(lexicon.read_text() + "adobo A D O B O\n")
    redone = {file.parent.name for file, time in made().items() if before[file] != time}
    assert redone == {"graph"} and "adobo" in (tmp_path / "exp/latest/graph/words.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--adapt-layers 10 --layer 9", "there are not 10 blocks up to layer 9"),
        ("--adapt-layers 2 --layer 7,9", "--adapt-layers 0"),
        ("--adapt-layers 2 --encoder fbank", "--adapt-layers 0"),
        ("--adapt-layers 2 --no-text true", "need a corpus that has transcripts"),
        ("--adapt-layers 2 --adapt-options=--epoch", "adapt_encoder.py --help"),
        ("--untranscribed nowhere", "--untranscribed nowhere is missing"),
        ("--init ./nowhere", "--init ./nowhere is not a folder"),
        ("--adapt-options=--epochs=2", "no effect without --adapt-layers"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(tmp_path, flags, message):
    assert message in refusal(TEMPLATE, "--work-dir", tmp_path, "--corpus-dir", tmp_path, *flags.split())


def test_only_a_transformers_model_can_be_adapted(tmp_path):
    corpus(tmp_path, 1)
    folders = [tmp_path / name for name in ("data/train", "data/dev", "frozen", "out")]
    flags = ["--encoder", "fbank", "--layer", 1, "--adapt-layers", 1]
    assert "is not a transformers model" in refusal_here("steps/adapt_encoder.py", *flags, *folders)
