"""A recipe with CTC, on a language whose letters are tones. Most of the words of dev and test are new."""

import json
import re
import shlex
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from inprocess import run_here
from support import ROOT, noise, run, shell

from espresso_ext import Recognizer
from espresso_ext.data.datadir import DataDir, Utterance, write_data_dir
from espresso_ext.data.tables import read_table
from espresso_ext.scoring.comparison import read_scores

pytestmark = pytest.mark.full
TEMPLATE = "egs/TEMPLATE/run.sh"
PITCHES = {"д": 300, "о": 700, "м": 1300, "а": 2200, "'": 3300, "ж": 4500, " ": 6000, "_": 0}
LETTER_SECONDS = 0.12


def write_set(folder, count, seed):
    """A letter or a space is a tone and a pause. One utterance of train is cut short, and dev has a new letter."""
    random, utterances = np.random.default_rng(seed), []
    folder.mkdir(parents=True)
    for number in range(count):
        words = ["".join(random.choice(list("дома"), random.integers(1, 6))) for _ in range(3)] + ["д'а"]
        words += ["ж"] * (folder.name == "dev" and not number)
        ticks = np.arange(round(16000 * LETTER_SECONDS))
        tones = [0.4 * np.sin(ticks * PITCHES[each] * np.pi / 8000) * (ticks < 1280) for each in f"_{' '.join(words)}_"]
        wave = np.concatenate(tones)[: 1600 if folder.name == "train" and not number else None]
        utterances.append(Utterance(f"{folder.name}-{number:03d}", folder.name, folder / f"{number}.wav", words))
        soundfile.write(utterances[-1].audio, wave + noise(len(wave), 1000 * seed + number) / 20, 16000)
    return utterances


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    work = tmp_path_factory.mktemp("ctc")
    for seed, (name, count) in enumerate({"train": 60, "dev": 10, "test": 10}.items()):
        write_data_dir(work / "data" / name, write_set(work / "audio" / name, count, seed))
    options = ["--work-dir", work, "--stage", 2, "--nj", 1, "--encoder", "fbank", "--codebook-size", 24]
    options += ["--criterion", "ctc", "--am-options", "--hidden-size 48 --epochs 12 --max-tokens 1000 --lr 1e-2"]
    done = run(TEMPLATE, *options)
    folders = {
        name: (work / "exp/latest" / name).resolve() for name in ("model", "graph", "tokens", "score", "recognizer")
    }
    return SimpleNamespace(work=work, options=options, done=done, **folders)


def test_it_spells_new_words_without_a_gmm_and_names_what_it_cannot_learn(ctc):
    assert read_scores(ctc.score)["test"]["wer"] < 10 and not list(ctc.work.glob("exp/gmm*"))
    assert re.search(r"more letters than frames.*: train-000\.", ctc.done.stderr)
    assert re.search(r"1 letters that .* lacks.*: ж\.", ctc.done.stderr)
    assert "Dev utterances" in (ctc.score / "report.html").read_text()


def test_the_command_in_the_docs_gives_the_recipes_transcripts(ctc):
    [command] = re.findall(r"(?s)```bash\nexp=\S+ lmwt=.*?\n(.*?)```", (ROOT / "docs/decoding.md").read_text())
    chosen = read_scores(ctc.score)
    values = f"exp={shlex.quote(str(ctc.model.parent))} lmwt={chosen['lm_weight']} penalty={chosen['penalty']}"
    command = command.replace("$exp/model", f"$exp/{ctc.model.name}").replace("$exp/graph", str(ctc.graph))
    assert shell(f"{values}\n{command}", cwd=ROOT).split() == (ctc.score / "hyp.txt").read_text().split()


def spoken_times(words):
    starts = LETTER_SECONDS * np.cumsum([1, *(len(word) + 1 for word in words)])
    return np.stack([starts[:-1], starts[1:] - LETTER_SECONDS], 1)


def test_the_recognizer_gives_the_same_words_with_their_times(ctc):
    data, recognised = DataDir(ctc.work / "data/test"), read_table(ctc.score / "hyp.txt", "utterance [words...]")
    found = Recognizer.load(ctc.recognizer, detect_speech=False).recognize(data.audio)
    assert {key: each.text for key, each in found.items()} == recognised
    for key, words in data.text().items():
        if found[key].text.split() == words:
            assert abs([(word.start, word.end) for word in found[key].words] - spoken_times(words)).max() < 0.2


def test_it_aligns_a_transcript_as_it_is_written(ctc, tmp_path):
    words = DataDir(ctc.work / "data/test").text()["test-000"]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/story.wav").symlink_to(ctc.work / "audio/test/0.wav")
    (tmp_path / "in/story.txt").write_text(" ".join(words).capitalize() + ".")
    run_here("steps/align_text.py", "--nj", 1, "--format", "json", ctc.recognizer, tmp_path / "in", tmp_path / "out")
    aligned = json.loads((tmp_path / "out/story.json").read_text())["words"]
    assert ["".join(phone["phone"] for phone in word["phones"]) for word in aligned] == words
    assert abs([(word["start"], word["end"]) for word in aligned] - spoken_times(words)).max() < 0.2
    assert min(word["confidence"] for word in aligned) > 0.5


def test_the_same_model_decodes_with_no_lm(ctc):
    done = run(TEMPLATE, *ctc.options, "--lm", "none", "--report", "false")
    assert read_scores(ctc.model / "lm-none/score")["test"]["wer"] < 10
    assert not list(ctc.work.glob("data/dict*none*")) and "lexicon" not in done.stderr
