"""Pronunciations from the real espeak-ng."""

import shutil

import pytest
from inprocess import refusal_here, run_here
from wordfreq import top_n_list

from espresso_ext import EspressoError
from espresso_ext.data.datadir import write_tables
from espresso_ext.lm.espeak import Espeak
from espresso_ext.lm.lexicon import phones_of, read_lexicon, write_lexicon

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


def said(language, *words):
    return {word: list(map("".join, each)) for word, each in Espeak(language).lexicon(words).items()}


def test_each_word_gets_its_own_phones_and_what_is_no_word_gets_none():
    others = ["<unk>", "12", "[[a", "-", "朋友", "ⴰⵣ", "ба" * 400, "ქართული"]
    assert said("ru", "дом", "СОН", *others, "шум") == {"дом": ["dom"], "СОН": ["son"], "шум": ["ʃum"]}


def test_a_preposition_of_one_letter_is_not_only_its_name():
    assert {word: each[0] for word, each in said("cs", "v", "k").items()} == {"v": "v", "k": "k"}
    assert {word: each[0] for word, each in said("ru", "в", "с").items()} == {"в": "v", "с": "s"}


def test_a_loanword_has_no_mark_of_the_switch_to_english():
    assert said("fr", "weekend") == {"weekend": ["wiːkɛnd"]}


def test_a_line_that_espeak_splits_does_not_shift_the_others():
    assert [bool(line) for line in Espeak("en")._say(["cat", "One! Two? Three", "dog"])] == [True, False, True]


@pytest.mark.parametrize("language", ["ru", "de", "fr", "vi"])
def test_the_lexicon_reads_back_as_it_was_written(language, tmp_path):
    write_lexicon(tmp_path / "lexicon", lexicon := Espeak(language).lexicon(top_n_list(language, 300)))
    assert len(lexicon) > 280 and read_lexicon(tmp_path / "lexicon") == lexicon


def test_the_phones_are_those_of_train_whatever_the_lm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"train": "mae ci da yma", "dev": "ci yma", "test": "da"}.items():
        write_tables(tmp_path / name, {"wav.scp": {"u": "u.wav"}, "text": {"u": text}})
    (tmp_path / "text").write_text("dim llyfr 77\n")
    step, sets = ["steps/make_dictionary.py", "--lexicon", "espeak"], ["train", "dev", "test"]
    run_here(*step, "--language", "cy", *sets, "own")
    assert "no pronunciation: 77, llyfr" in run_here(*step, "--language", "cy", "--mix", "text", *sets, "more")
    own, more = (read_lexicon(tmp_path / name / "lexicon.txt") for name in ("own", "more"))
    assert own["ci"] == [("k", "iː")] and more.keys() - own.keys() == {"dim"} and phones_of(own) == phones_of(more)
    assert "Give --language" in refusal_here(*step, *sets, "none")
    assert "cannot speak the language yo" in refusal_here(*step, "--language", "yo", *sets, "none")


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(EspressoError, match="apt-get install espeak-ng"):
        Espeak("ru")
