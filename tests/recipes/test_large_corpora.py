"""The LibriSpeech and GigaSpeech recipes, on miniatures of real speech, with real lhotse."""

import os
import re
import shutil
import tarfile

import miniatures
import numpy as np
import pytest
from support import PRETRAINED, refusal, run, short_prompts

from espresso_ext import GigaSpeechDataModule, open_store
from espresso_ext.data.corpora.gigaspeech import scored_words
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table

LIBRI, GIGA = "egs/librispeech/run.sh", "egs/gigaspeech/run.sh"


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    work = tmp_path_factory.mktemp("prompts")
    short_prompts(work)
    return {name: miniatures.speech(work / "data" / name) for name in ("train", "dev", "test")}


@pytest.fixture(scope="module")
def lms(sets, tmp_path_factory):
    sentences = [words for each in sets.values() for _, words in each]
    return miniatures.librispeech_lms(tmp_path_factory.mktemp("libri") / "lm", sentences)


@pytest.fixture(scope="module")
def giga(sets, tmp_path_factory):
    parts = {"XS": sets["train"], "DEV": sets["dev"] + sets["train"][::9], "TEST": sets["train"][4::9]}
    return miniatures.gigaspeech(tmp_path_factory.mktemp("giga"), parts)


def wer(done):
    return float(re.fullmatch(r"%WER (\S+) \[.*", done.stdout.splitlines()[-1])[1])


@pytest.mark.full
def test_librispeech_runs_to_a_rescored_wer_without_storing_the_training_features(sets, lms, tmp_path):
    parts = {"train-clean-5": sets["train"], "dev-clean-2": sets["dev"]}
    corpus = miniatures.librispeech(tmp_path / "the corpus", parts)
    options = ["--corpus-dir", corpus, "--lm-dir", lms, "--work-dir", tmp_path, "--encoder", PRETRAINED, "--layer", 4]
    done = run(LIBRI, "--stage", 1, *options, "--codebook-size", 100, "--am-options", "--hidden-size 96")
    assert done.stdout.startswith("# Disk: about") and wer(done) < 50
    dev, test = (DataDir(tmp_path / "data" / name).speakers() for name in ("dev", "test"))
    assert len(dev | test) == len(sets["dev"]) and not set(dev.values()) & set(test.values())
    [frames] = tmp_path.glob("exp/*-layer4-auto")
    assert not (frames / "feats/train").exists() and len(open_store(frames / "kmeans-1x100/tokens/train")) == len(
        sets["train"]
    )
    assert len(list(frames.glob("*/*/rescored-3-gram.pruned.1e-7*/recognizer/G.carpa"))) == 1
    assert not re.search(r" [A-Z]+\d", (tmp_path / "data/local/lexicon.txt").read_text())


@pytest.mark.full
def test_librispeech_is_downloaded_and_a_lost_recording_is_named(sets, lms, tmp_path):
    names = ["train-clean-100", "dev-clean", "dev-other", "test-clean", "test-other"]
    corpus = miniatures.librispeech(tmp_path / "source", dict.fromkeys(names, sets["dev"][:4]))
    shutil.copytree(lms, tmp_path / "mirror/11")
    (tmp_path / "mirror/12").mkdir()
    for name in names:
        with tarfile.open(tmp_path / f"mirror/12/{name}.tar.gz", "w:gz") as tar:
            tar.add(corpus / name, f"LibriSpeech/{name}")
    download = ["egs/librispeech/local/download.py", "--url", (tmp_path / "mirror").as_uri()]
    run(*download, "--subset", 100, tmp_path / "download")
    run(*download, "--lm", "4-gram.arpa.gz", tmp_path / "download/lm")
    assert (tmp_path / "download/lm/4-gram.arpa.gz").read_bytes() == (lms / "4-gram.arpa.gz").read_bytes()
    assert "--corpus-dir" in refusal(*download, "--subset", "mini", tmp_path / "download")

    options = ["--subset", 100, "--work-dir", tmp_path, "--stage", 1, "--stop-stage", 1]
    run(LIBRI, *options)
    assert len(DataDir(tmp_path / "subset-100/data/test_other").audio) == 4
    (tmp_path / "download/LibriSpeech/dev-other/30/7/30-7-0001.flac").unlink()
    assert "lacks 30-7-0001" in refusal(LIBRI, *options)


@pytest.mark.full
def test_gigaspeech_runs_to_a_student_that_needs_no_encoder(giga, tmp_path):
    options = ["--corpus-dir", giga, "--work-dir", tmp_path, "--encoder", "openai/whisper-tiny", "--layer", 3]
    options += ["--score-encoder", "false"]
    options += ["--distill", "--num-codebooks", 2, "--musan-dir", miniatures.musan(tmp_path / "musan")]
    done = run(
        GIGA,
        "--stage",
        1,
        *options,
        "--report",
        "false",
        "--am-options",
        "--hidden-size 96 --epochs 12 --max-tokens 1000",
    )
    assert "silence, music or noise: 2 in XS, 2 in DEV, 2 in TEST" in done.stderr and wer(done) < 60
    text = DataDir(tmp_path / "data/test").text()
    words = [word for each in text.values() for word in each]
    assert "UM" in words and not any("<" in word for word in words)
    assert f" / {len(words) - words.count('UM')}, " in done.stdout.splitlines()[-1]

    [model] = tmp_path.glob("exp/*/mvq-2x256/tdnn-cross_entropy-student-musan-*")
    losses = re.findall(r'"train_codebook_loss": "(\S+)"', (model / "log/train_am.1.log").read_text())
    assert float(losses[-1]) < float(losses[0]) - 1 and not (tmp_path / "exp/fbank/feats/train").exists()
    said = run(
        "steps/transcribe.py",
        model,
        tmp_path / "data/test",
        env=os.environ | {"HF_HOME": str(tmp_path / "none"), "HF_HUB_OFFLINE": "1"},
    )
    found = {key: scored_words(words) for key, *words in map(str.split, said.stdout.splitlines())}
    expected = read_table(model / "score/hyp.txt", "utterance [words...]")
    assert np.mean([" ".join(found[key]) == expected[key] for key in expected]) > 0.9

    data = GigaSpeechDataModule(feature_dir=tmp_path / "data/local/manifests", on_the_fly_feats=True, num_workers=0)
    loaded = [each.split() for batch in data.test_dataloaders() for each in batch["supervisions"]["text"]]
    assert sorted(loaded) == sorted(text.values())


@pytest.mark.full
def test_gigaspeech_explains_its_terms_and_refuses_a_broken_listing(giga, tmp_path):
    message = refusal(GIGA, "--work-dir", tmp_path, env=os.environ | {"GIGASPEECH_PASSWORD": ""})
    assert "non-commercial" in message and "GIGASPEECH_PASSWORD" in message
    (tmp_path / "GigaSpeech.json").write_text((giga / "GigaSpeech.json").read_text()[:-200])
    assert "corpus is whole" in refusal(GIGA, "--work-dir", tmp_path, "--corpus-dir", tmp_path)


def test_gigaspeechs_scoring_rules():
    said = "uh well-known <COMMA> <unk> Um-hum <SIL> huh it's"
    assert " ".join(scored_words(said.split())) == "WELL KNOWN HUM IT'S"


@pytest.mark.parametrize(
    ("recipe", "subset", "expected"),
    [
        (LIBRI, "960", ["4-gram.arpa.gz", "decode/test_other", "--leaves 6000"]),
        (GIGA, "XL", ["--subset XL", "--rules gigaspeech"]),
    ],
)
def test_a_dry_run_prints_the_full_size_commands_and_the_disk_space(tmp_path, recipe, subset, expected):
    printed = run(recipe, "--dry-run", "--subset", subset, "--work-dir", tmp_path).stdout
    assert all(each in printed for each in [*expected, "microsoft/wavlm-large", "tokenize_audio.py", "--hours 100"])
    stored = run(recipe, "--dry-run", "--subset", subset, "--quantizer", "none").stdout
    totals = [re.match(r"# Disk: about (\d+) GB \((\d+) of audio", each) for each in (printed, stored)]
    sizes = [int(each[1]) - int(each[2]) for each in totals]  # Without the download, which is the same for both.
    assert 100 < sizes[0] < sizes[1] / 2 and not list(tmp_path.iterdir())
    assert "--subset" in refusal(recipe, "--dry-run", "--subset", "huge")


@pytest.mark.full
def test_a_subset_keeps_whole_tables_within_its_hours(giga, tmp_path):
    run("egs/gigaspeech/local/prepare.py", giga, tmp_path)
    whole = DataDir(tmp_path / "train").durations()
    for name, flags in {"random": [], "short": ["--shortest"]}.items():
        run("utils/subset_data_dir.py", "--hours", 0.01, *flags, tmp_path / "train", tmp_path / name)
        DataDir(tmp_path / name).validate()
        assert 33 < sum(DataDir(tmp_path / name).durations().values()) <= 36
    kept = DataDir(tmp_path / "short").durations()
    assert max(kept.values()) <= min(whole[key] for key in whole.keys() - kept.keys())
