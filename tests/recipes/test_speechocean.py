"""The speechocean762 recipe, on a miniature of real speech in its layout."""

import re

import miniatures
import pytest
from support import PRETRAINED, refusal, run, short_prompts

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.lm.arpa import read_unigrams
from espresso_ext.lm.english import english_lexicon
from espresso_ext.lm.lexicon import write_lexicon

RECIPE, PREPARE = "egs/speechocean762/run.sh", "egs/speechocean762/local/prepare.py"


def test_a_corpus_with_a_missing_or_bad_age_is_refused(tmp_path):
    assert "spk2age is missing" in refusal(PREPARE, tmp_path, tmp_path / "data")
    corpus = miniatures.speechocean762(tmp_path, {"train": [(miniatures.noise(800), ["YES"])] * 15})
    ages = corpus / "train/spk2age"
    ages.write_text(ages.read_text().replace("0000\t6\n", "0000\tsix\n"))
    assert "speaker 0000: 'six' is not an age" in refusal(PREPARE, corpus, tmp_path / "data")


def test_a_mistyped_map_or_neural_lm_is_refused_before_stage_2(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    utterances = [(miniatures.noise(800), ["YES"])] * 15
    run(PREPARE, miniatures.speechocean762(tmp_path, dict.fromkeys(("train", "test"), utterances)), tmp_path / "data")
    options = [RECIPE, "--work-dir", tmp_path, "--stage", 2, "--mix", "none"]
    assert "hub did not give its config.json" in refusal(*options, "--rescore-lm", "distilbert/distilgtp2")
    assert "spk2gendr is neither a file nor" in refusal(*options, "--rescore-lm", "none", "--group-by", "spk2gendr")
    assert not list(tmp_path.glob("data/dict*"))


@pytest.mark.full
def test_the_recipe_ends_with_a_table_by_age_and_keeps_test_text_out_of_the_lm(tmp_path):
    short_prompts(tmp_path / "prompts")
    train, dev, test = (miniatures.speech(tmp_path / "prompts/data" / name) for name in ("train", "dev", "test"))
    known = {word.lower() for _, words in train + dev for word in words}
    # No system can recognise a word that only test has, so just three such utterances are kept.
    is_new = [not known.issuperset(word.lower() for word in words) for _, words in test]
    test = [each for i, each in enumerate(test) if not is_new[i] or sum(is_new[:i]) < 3]
    corpus = miniatures.speechocean762(tmp_path / "the corpus", {"train": train + dev, "test": test})
    outside = ["the zebra is busy", *(" ".join(words).lower() for _, words in test)]
    (tmp_path / "text.txt").write_text("\n".join(outside))
    write_lexicon(tmp_path / "lexicon.txt", english_lexicon(known)[0])  # The whole CMU dictionary would take a minute.

    files = ["--corpus-dir", corpus, "--mix", tmp_path / "text.txt", "--lexicon", tmp_path / "lexicon.txt"]
    sizes = ["--hours", 0.1, "--leaves", 150, "--layer", 4, "--quantizer", "kmeans-1x100", "--rescore-lm", "none"]
    options = ["--work-dir", tmp_path, "--encoder", PRETRAINED, "--precision", "int8", "--report", "false"]
    options += ["--adapt-layers", 0, "--speed-perturb", "false"]  # Other tests run these on less speech.
    options += ["--language", ""]  # The word list would have the words that only test has.
    printed = run(RECIPE, *files, *sizes, *options, "--am-options", "--hidden-size 96 --epochs 15").stdout

    assert float(re.fullmatch(r"%WER (\S+) \[.*", printed.splitlines()[-1])[1]) < 65
    table = printed.partition("# Stage 8")[2]
    assert all(word in table for word in ("adult", "child", "transcripts-int8"))
    assert not list(tmp_path.glob("exp/gmm*/*/decode"))
    speakers = [set(DataDir(tmp_path / "data" / name).speakers().values()) for name in ("train", "dev")]
    groups = read_table(tmp_path / "data/dev/spk2age_group", "speaker group")
    assert not speakers[0] & speakers[1] and groups.keys() == speakers[1] and set(groups.values()) == {"adult", "child"}
    [lm] = tmp_path.glob("data/dict*-lm-mix-*/lm.arpa")
    only_in_test = {word.lower() for _, words in test for word in words} - known - set(outside[0].split())
    assert only_in_test and "zebra" in (words := read_unigrams(lm)) and not only_in_test & words.keys()
