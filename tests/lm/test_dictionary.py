import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext import EspressoError
from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.data.text import graphemes, normalize
from espresso_ext.lm.arpa import arpa_entries, rename_words
from espresso_ext.lm.dictionary import make_dictionary
from espresso_ext.lm.lexicon import read_lexicon, write_lexicon
from espresso_ext.lm.ngram import arpa
from espresso_ext.runtime.files import write_lines

WORD = st.text(st.characters(categories=["Ll", "Lo"]), min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("“It\u2019s well-known,” she said [noise]…", "it's well known she said"),
        ("ПРИВЕТ, Мир! İyi STRAẞE", "привет мир iyi straße"),
        ("\uff21\uff22 ﬁn co\u00adop", "ab fin coop"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("\u200fمی\u200cروم؟", "می\u200cروم"),
        ("今日はOKです。", "今 日 は ok で す"),
    ],
)
def test_text_is_normalised(text, words):
    assert normalize(text) == normalize(unicodedata.normalize("NFD", text)) == words.split()


@given(st.text())
def test_normalised_text_stays_as_it_is_and_can_be_spelt(text):
    words = normalize(text)
    assert normalize(" ".join(words)) == words == " ".join(words).split() and all(map(graphemes, words))


def test_graphemes_are_letters_marks_and_jamo():
    assert graphemes("it's") == ("i", "t", "s") and len(graphemes("한")) == 3 and graphemes("कि") == ("क", "U+093F")


@given(st.dictionaries(WORD, st.lists(st.lists(WORD, min_size=1).map(tuple), min_size=1, unique=True), min_size=1))
def test_a_lexicon_and_an_lm_are_read_as_they_were_written(lexicon):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_lexicon(folder / "lexicon", lexicon)
        assert read_lexicon(folder / "lexicon") == lexicon
        write_lines(folder / "lm", arpa([list(lexicon)], lexicon, 3))
        rename_words(folder / "lm", {word: word for word in [*lexicon, "<s>", "</s>"]}, folder / "copy")
        assert (folder / "copy").read_text() == (folder / "lm").read_text()


@pytest.fixture
def made(tmp_path):
    for name, text in {"train": "да нет да", "dev": "да дан", "test": "нет тен тен zed"}.items():
        write_tables(tmp_path / name, {"wav.scp": {"u": "u.wav"}, "text": {"u": text}})

    def make(**files):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        sets, own = (DataDir(tmp_path / name) for name in ("train", "dev", "test")), {n: tmp_path / n for n in files}
        rates = make_dictionary(*sets, own, True, 2, 1, tmp_path / "dict")["oov_rate"]
        words = {words[0] for _, words, _ in arpa_entries(tmp_path / "dict/lm.arpa")} - {"<s>", "</s>"}
        return read_lexicon(tmp_path / "dict/lexicon.txt"), words, list(rates.values())

    return make


def test_the_lm_knows_no_word_of_dev_or_test(made):
    lexicon, words, rates = made()
    assert lexicon["дан"] == [("д", "\u0430", "н")] and words == {"да", "нет"} and rates == [0, 50, 75]
    assert made(lm_text="Тен, да!\n")[2] == [0, 50, 25]


def test_ones_own_lexicon_and_lm_may_have_another_case(made):
    lm = "\r\n".join(arpa([["ДА", "ДАН", "НЕТ"]], ["ДА", "ДАН", "НЕТ"], 2))
    lexicon, words, rates = made(lexicon="\ufeffДА  d a\r\n\r\nДа(2)\td @\r\nНЕТ n e t\r\nДАН d a n\r\n", lm=lm)
    assert lexicon["да"] == [("d", "a"), ("d", "@")] and words == {"да", "дан", "нет"} and rates == [0, 0, 75]
    with pytest.raises(EspressoError, match="lacks 100%"):
        made(lexicon="YES y e s\n")
