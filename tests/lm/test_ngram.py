import numpy as np
import pytest
from arpa_files import arpa
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refusal

from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.data.text import Normalizer
from espresso_ext.lm.backoff import END, FIRST_WORD, Runs, Table, kneser_ney
from espresso_ext.lm.dictionary import DictionaryOptions, make_dictionary, train_lm
from espresso_ext.lm.reading import read_sentences
from espresso_ext.runtime.errors import EspressoError


def read_arpa(lines):
    rows = [line.split("\t") for line in lines if "\t" in line]
    grams = {tuple(row[1].split()): (10 ** float(row[0]), 10 ** float([*row, 0][2])) for row in rows}

    def probability(gram):
        return grams[gram][0] if gram in grams else grams.get(gram[:-1], (0, 1))[1] * probability(gram[1:])

    return grams, probability


SENTENCES = st.lists(st.lists(st.sampled_from("abcd"), max_size=6), min_size=1, max_size=12)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(SENTENCES, st.integers(1, 4), st.integers(1, 3))
def test_the_lm_sums_to_one_after_every_history_and_knows_unseen_words(sentences, order, min_count):
    grams, probability = read_arpa(arpa(sentences, "abcde", order, min_count))
    for history in [(), *grams]:
        assert sum(probability((*history, word)) for word in [*"abcde", "</s>"]) == pytest.approx(1, abs=1e-4)
        assert probability((*history, "e")) > 1e-9


def test_rare_grams_of_the_top_order_are_left_out():
    grams, _ = read_arpa(arpa([["a", "b"], ["a"]], "ab", 2, min_count=2))
    assert [gram for gram in grams if len(gram) == 2] == [("<s>", "a")]


def test_kneser_ney_on_a_worked_example():
    _, probability = read_arpa(arpa([["a", "b"], ["a"]], "ab", 2))
    # A tiny text has the discounts 0.5 and 1 for the counts 1 and 2. The predecessors are a: 1, b: 1 and </s>: 2.
    unigram = (1 - 0.5) / 4 + ((0.5 + 0.5 + 1) / 4) / 3
    assert probability(("a", "b")) == pytest.approx((1 - 0.5) / 2 + 0.5 * unigram, abs=1e-5)


NUMBERS = st.lists(st.integers(FIRST_WORD, FIRST_WORD + 3), min_size=1, max_size=9)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(NUMBERS, min_size=1, max_size=10), NUMBERS)
def test_word_by_word_probabilities_sum_to_one_and_are_those_of_the_whole_sentence(sentences, sentence):
    table = Table([Runs.of_sentences(sentences)], FIRST_WORD + 4, 7)
    model = kneser_ney(table, table.ending[0], 7, np.array([0, 0.8, 1.2, 1.5]))
    state, every_word = model.start(1), np.array([END, *range(FIRST_WORD, FIRST_WORD + 4)])
    for word, expected in zip([*sentence, END], model.probabilities(Runs.of_sentences([sentence])), strict=True):
        assert model.advance(state.repeat(5, 0), every_word)[1].sum() == pytest.approx(1)
        state, [probability] = model.advance(state, np.array([word]))
        assert probability == pytest.approx(expected)


def test_train_lm_and_make_dictionary_write_the_same_lm(tmp_path):
    for name, text in {"train": "a b a c", "dev": "b b", "test": "c c"}.items():
        write_tables(tmp_path / name, {"wav.scp": {"u": "u.wav"}, "text": {"u": text}})
    (tmp_path / "text").write_text("a b a c\n")
    sets = [DataDir(tmp_path / name) for name in ("train", "dev", "test")]
    make_dictionary(*sets, DictionaryOptions(), tmp_path / "dict")
    train_lm(tmp_path / "text", tmp_path / "dict/lexicon.txt", tmp_path / "lm", 3)
    assert (tmp_path / "lm/lm.arpa").read_text() == (tmp_path / "dict/lm.arpa").read_text()


def test_text_in_another_letter_case_is_refused(tmp_path):
    (tmp_path / "dic").write_text("A AH\n")
    (tmp_path / "text").write_text("a a\n")
    with pytest.raises(EspressoError, match="letter case"):
        train_lm(tmp_path / "text", tmp_path / "dic", tmp_path / "lm", 2)


def test_sentence_marks_in_the_text_are_not_words(tmp_path):
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf<s> a b </s>\r\n\r\n<s> </s>\r\n3 b\r\n")
    assert list(read_sentences(tmp_path / "text")) == [["a", "b"], ["3", "b"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "has no words"),
        (b"\n \n", "has no words"),
        ("yes no\n".encode("utf-16-le"), "NUL"),
        (b"yes\nn\x07o\n", "line 2.*control character"),
        (b"u1 yes\nu2 no\nu3 yes\n", "starts with an id"),
        ("\n".join(arpa([["a"]], "a", 2)).encode(), "is an ARPA"),
    ],
)
def test_a_file_that_is_not_sentences_is_refused(tmp_path, text, cause):
    (tmp_path / "text").write_bytes(text)
    with pytest.raises(EspressoError, match=cause):
        list(read_sentences(tmp_path / "text"))


def test_a_colour_code_is_refused_although_normalising_would_drop_its_escape(tmp_path):
    (tmp_path / "text").write_text("\x1b[32myes\n")
    with pytest.raises(EspressoError, match="control character"):
        list(read_sentences(tmp_path / "text", Normalizer()))


@pytest.mark.parametrize("step", ["make_dictionary", "train_lm"])
def test_an_absurd_order_is_refused(step):
    assert "from 1 to 20" in refusal(f"steps/{step}.py", "--order", 100_000_000)
