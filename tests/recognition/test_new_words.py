"""Reading a list of new words, and adding it or another LM to a recognizer that has been copied elsewhere."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from support import ROOT

from espresso_ext import EspressoError, EspressoWarning, Recognizer
from espresso_ext.kaldi.fst import read_const_fst
from espresso_ext.lm.english import cmu_entries
from espresso_ext.lm.lexicon import unstressed
from espresso_ext.lm.mixture import write_lm
from espresso_ext.recognition.new_words import MOST_PHRASES, Vocabulary, read_entries
from espresso_ext.runtime.files import write_lines

STORED = ROOT / "tests/stored"
PACKED, TONES = STORED / "c1a04dc/recognizer-plain", STORED / "tones.wav"
"""The recognizer knows LOW, MID and HIGH, whose phones are as LA LB. It hears MID LOW in the recording."""


def vocabulary_of(folder, lexicon):
    phones = sorted({phone for variants in lexicon.values() for each in variants for phone in each})
    write_lines(folder / "lexicon.txt", (" ".join([word, *each]) for word in lexicon for each in lexicon[word]))
    write_lines(folder / "phones.txt", (f"{phone}_S {number}" for number, phone in enumerate(phones)))
    write_lines(folder / "units.txt", phones)
    (folder / "unused_words.txt").touch()
    return Vocabulary(folder)


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    entries = cmu_entries()
    words = [*list(entries)[::50], "new", "plan", "b"]
    return vocabulary_of(tmp_path_factory.mktemp("en"), {w: unstressed(map(str.split, entries[w])) for w in words})


def said(vocabulary, words):
    phrases = vocabulary.phrases(read_entries(words))
    return [[f"{word.text}: {' '.join(word.variants[0])}" for word in phrase] for phrase in phrases]


def test_pronunciations_are_given_looked_up_or_guessed(english):
    with pytest.warns(EspressoWarning, match=r"guessed how to say blick \(|blif \(B L IH F\)"):
        found = said(english, ["VoIP\tv oy1 p", "Plan B", "Zebra!", "blif", "New Yorrk\tN UW Y AO R K", "voip"])
    assert found == [
        ["voip: V OY P"],
        ["plan: P L AE N", "b: B IY"],
        ["zebra: Z IY B R AH"],
        ["blif: B L IH F"],
        ["new: N UW", "yorrk: Y AO R K"],
    ]


@given(
    st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.sampled_from([str.upper, str.lower, str.title]), st.data()
)
def test_a_file_gives_the_same_words_however_it_was_saved(english, tmp_path_factory, ending, has_bom, case, data):
    lines, gap = ["voip\tV OY P", "new plan", "b"], st.sampled_from(["", " ", "\t", ending, f"{ending}# a comment"])
    text = "".join(f" {case(line)}{data.draw(gap)}{ending}" for line in lines)
    (file := tmp_path_factory.mktemp("words") / "list").write_bytes(text.encode("utf-8-sig" if has_bom else "utf-8"))
    assert said(english, file) == said(english, lines)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("voip V OY P", "has no tab"),
        ("voip,V OY P", "has no tab"),
        ("new york    N UW Y AO R K", "has no tab"),
        ("voip\tV OI P", "'OI' is not a phone"),
        ("word\tpronunciation", "'pronunciation' is not a phone"),
        ("747", "cannot tell how to say '747'"),
        ("ёж", "cannot tell how to say"),
        ("...", "is not a word"),
        ("a\x07b", "control character"),
        ("new " * 21, "at most 20 words"),
        ("new plan\tN", "fewer phones"),
    ],
)
def test_a_bad_line_is_named(english, tmp_path, line, message):
    write_lines(tmp_path / "words", ["plan", "", line])
    with pytest.raises(EspressoError, match=f"words, line 3: .*{message}"):
        said(english, tmp_path / "words")


def test_what_is_not_a_list_of_words_is_refused_and_a_lost_symbol_is_reported(english):
    for words in ("plan", None, [1], {"plan": "P L AE N"}, Path("missing"), ["b"] * (MOST_PHRASES + 1)):
        with pytest.raises(EspressoError):
            said(english, words)
    with pytest.warns(EspressoWarning, match=r"'B\+\+' is taken as 'b'"):
        said(english, ["B++"])


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A recognizer in a folder of its own, for a user who has not sourced path.sh."""
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setattr("espresso_ext.recognition.new_lm.cache_dir", lambda: tmp_path / "cache")
    return shutil.copytree(PACKED, tmp_path / "my recognizer")


def test_new_words_are_heard_and_the_first_recognizer_stays_as_it_was(copy):
    plain = Recognizer.load(copy, detect_speech=False)
    before = plain(TONES)
    both = plain.with_words(["middle\tMA MB"]).with_words(["Deep\tla lb"])
    assert (before.text, both(TONES).text, plain(TONES)) == ("MID LOW", "MIDDLE DEEP", before)
    assert [word[1:3] for word in both(TONES).words] == [word[1:3] for word in before.words]
    assert pickle.loads(pickle.dumps(both))(TONES) == both(TONES)
    assert plain.with_words(["middle\tMA MB"], boost=-5)(TONES).text == plain.with_words([])(TONES).text == "MID LOW"


def test_the_script_takes_words_and_an_lm_and_prints_only_transcripts(copy, tmp_path, capfd):
    write_lm(tmp_path / "lm.arpa", [["high", "low"]], ["high", "low", "?"], 2)
    write_lines(tmp_path / "words", ["middle\tMA MB"])
    flags, inputs = ["--detect-speech", "false", "--lm", tmp_path / "lm.arpa"], [copy, TONES]
    printed = run_here("steps/transcribe.py", *flags, *inputs)
    assert "are left out" in printed and "MID" not in printed and "LOW\n" in printed
    assert "tones MIDDLE LOW\n" in run_here("steps/transcribe.py", *flags, "--words", tmp_path / "words", *inputs)
    assert "is not an ARPA file" in refusal_here("steps/transcribe.py", "--lm", tmp_path / "words", *inputs)


def test_its_own_lm_gives_its_own_graph(copy):
    recognizer = Recognizer.load(copy, detect_speech=False).with_lm(copy / "lm.arpa")
    [graph] = copy.parent.glob("cache/graphs/*/graph/HCLG.fst")
    new, old = (np.array(read_const_fst(file).arcs.tolist()) for file in (graph, copy / "HCLG.fst"))
    assert new == pytest.approx(old, abs=1e-4) and not shutil.which("copy-matrix")
    assert recognizer(TONES).text == "MID LOW"


def test_an_older_recognizer_says_how_to_pack_it_again():
    older = Recognizer.load(STORED / "39218e7/recognizer-plain")
    for change in (lambda: older.with_words(["a"]), lambda: older.with_lm(PACKED / "lm.arpa")):
        with pytest.raises(EspressoError, match=r"(?s)format version 2.*run\.sh again"):
            change()


def test_a_hub_name_is_loaded_from_the_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    repository, revision = tmp_path / "models--someone--tones", "0" * 40
    shutil.copytree(PACKED, repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    recognizer = Recognizer.load("someone/tones", detect_speech=False)
    assert recognizer.with_words(["middle\tMA MB"])(TONES).text == "MIDDLE LOW"
    (repository / "snapshots" / revision / "tree").unlink()
    with pytest.raises(EspressoError, match="did not give its tree"):
        Recognizer.load("someone/tones")
