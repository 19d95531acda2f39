"""A GMM for two tones, with graphs of other words than it was trained on."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import noise, run, shell, tiny_causal_lm

from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.kaldi.align import Gmm, Transcribed
from espresso_ext.kaldi.gmm import Tree, train_gmm
from espresso_ext.kaldi.graph import make_graph
from espresso_ext.kaldi.lang import Lang, prepare_lang, read_words
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.kaldi.rescore import rescore
from espresso_ext.lm.arpa import arpa_entries
from espresso_ext.lm.mixture import write_lm
from espresso_ext.lm.neural import NeuralLm
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import is_neural_lm

pytestmark = pytest.mark.filterwarnings("ignore:.*in the LM but not the lexicon")
SPOKEN = ["LH HL", "HL LH", "LH LH", "HL HL"]


def make_lang(folder, lexicon):
    (file := folder.with_suffix(".txt")).write_text(lexicon)
    prepare_lang(file, folder, Jobs())
    return Lang(folder)


def make_lm(file, text, words):
    write_lm(file, [text.split()], set(words.split(" ")), 2, 1)
    return file


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    (work := tmp_path_factory.mktemp("graph") / "ark:a b:12").mkdir()
    utterances = [Utterance(f"u{i}", "u", work / f"{i}.wav", text.split()) for i, text in enumerate(SPOKEN)]
    for seed, (each, text) in enumerate(zip(utterances, SPOKEN, strict=True)):
        pitches = np.repeat([{"L": 0.2, "H": 1.1, " ": 0}[letter] for letter in f" {text} "], 3200)
        soundfile.write(
            each.audio, 0.3 * np.sin(pitches * np.arange(len(pitches))) + 0.1 * noise(len(pitches), seed), 16000
        )
    write_data_dir(work / "data", utterances)
    run("steps/make_mfcc.py", work / "data", work / "mfcc")
    lang = make_lang(work / "lang", "LH l h\nHL h l\n")
    train_gmm(Transcribed.open(work / "data", work / "mfcc", lang.path), None, work / "gmm", Tree(1), 30, 4, Jobs())
    return work


def best_words(folder):
    words = {number: word for word, number in read_words(folder).items()}
    rows = shell("gunzip -c lat.1.gz | lattice-best-path --acoustic-scale=0.1 ark:- ark,t:-", cwd=folder).splitlines()
    return [" ".join(words[number] for number in row.split()[1:]) for row in rows]


def test_another_lang_dir_with_the_same_phones_decodes_and_rescores(work):
    lang, words = make_lang(work / "other", "down h l\nrise l h\nup l h\nzoom l h\n"), "down rise up zoom"
    assert lang.read("phones/disambig.txt") != Lang(work / "lang").read("phones/disambig.txt")
    make_graph(
        lang, make_lm(work / "small", "up up down " * 3, f"{words} a\u00a0b"), Gmm(work / "gmm"), work / "graph", Jobs()
    )
    options = ["--acoustic-scale", 0.1, "--lattice-beam", 15]
    run("steps/decode.py", *options, work / "graph", work / "gmm", work / "mfcc", work / "decode")
    assert best_words(work / "decode") == ["up down", "down up", "up up", "down down"]
    large = make_lm(work / "large", "rise rise down " * 3, words)
    rescore(Lattices(work / "decode"), work / "graph", large, work / "rescored", Jobs())
    assert best_words(work / "rescored") == ["rise down", "down rise", "rise rise", "down down"]


def hypotheses(folder, count):
    """The graph cost and the acoustic cost of each of the best word sequences of each utterance."""
    words = {number: word for word, number in read_words(folder).items()}
    script = f"""gunzip -c lat.1.gz | lattice-to-nbest --acoustic-scale=0.1 --n={count} ark:- ark:- |
      nbest-to-linear ark:- ark:/dev/null ark,t:.words ark,t:.graph ark,t:.acoustic; paste .graph .acoustic .words"""
    rows = map(str.split, shell(script, cwd=folder).splitlines())
    return {(row[0].split("-")[0], *map(words.get, row[5:])): (float(row[1]), float(row[3])) for row in rows}


@pytest.mark.full
def test_a_neural_lm_takes_its_share_of_the_lm_score_of_the_best_hypotheses(work, tmp_path):
    lang = make_lang(tmp_path / "lang", "down h l\nrise l h\nup l h\nfall h l\n")
    write_lm(lm := tmp_path / "lm", [["up", "up", "up", "down", "down", "rise"]], {"up", "down", "rise", "fall"}, 1, 1)
    make_graph(lang, lm, Gmm(work / "gmm"), graph := tmp_path / "graph", Jobs())
    options = ["--acoustic-scale", 0.1, "--lattice-beam", 15]
    run("steps/decode.py", *options, graph, work / "gmm", work / "mfcc", tmp_path / "decode/dev")
    tiny_causal_lm(gpt := tmp_path / "gpt", ["Up and down."])
    options = ["--eval-sets", "dev", "--nbest", 3, "--neural-weight", 0.25]
    run("steps/rescore_sets.py", *options, graph, gpt, tmp_path / "decode", tmp_path / "rescored")
    before, after = hypotheses(tmp_path / "decode/dev", 3), hypotheses(tmp_path / "rescored/dev", 99)
    assert after.keys() == before.keys() and len(after) == 12
    unigrams = {words[0]: -float(weight) * math.log(10) for weight, words, _ in arpa_entries(lm)}
    for key, neural in zip(before, NeuralLm(str(gpt)).costs([key[1:] for key in before]), strict=True):
        old, (graph_cost, acoustic_cost) = sum(unigrams[word] for word in (*key[1:], "</s>")), before[key]
        assert after[key] == pytest.approx((graph_cost + 0.25 * (neural - old), acoustic_cost), abs=0.05)


def test_a_mistyped_file_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert all(is_neural_lm(Path(name)) for name in ("distilbert/distilgpt2", "Qwen/Qwen2.5-0.5B", "data"))
    assert not any(is_neural_lm(Path(name)) for name in ("lms/big.arpa.gz", "data/big", "big", "/a/b", "a/b/c"))


def test_other_phones_are_named(work):
    lang = make_lang(work / "third", "up l m h\n")
    with pytest.raises(EspressoError, match=r"other phones.*only one of them has m\."):
        make_graph(lang, make_lm(work / "lm", "up", "up"), Gmm(work / "gmm"), work / "refused", Jobs())


def test_a_damaged_tree_is_named(work, tmp_path):
    gmm = shutil.copytree(work / "gmm", tmp_path / "gmm")
    (gmm / "tree").write_text("damaged")
    with pytest.raises(EspressoError, match=r"cannot read .*tree as a tree"):
        make_graph(Lang(work / "lang"), make_lm(tmp_path / "lm", "LH", "LH HL"), Gmm(gmm), tmp_path / "graph", Jobs())


def test_a_pipe_in_a_folders_name_is_refused_before_any_work(tmp_path):
    with pytest.raises(EspressoError, match=r"a\|b has a \| in its name"):
        make_lang(tmp_path / "a|b", "up l h\n")
    assert not (tmp_path / "a|b").exists()
