import pytest
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext.data.corpora.english import split_sentences
from espresso_ext.lm.lexicon import can_be_said, english_lexicon, read_lexicon
from espresso_ext.lm.ngram import arpa, train_lm
from espresso_ext.runtime.errors import EspressoError


def test_text_is_written_as_it_is_spoken():
    assert split_sentences("Dial 500, or 28.8... It's re-entered!") == [
        ["DIAL", "FIVE", "HUNDRED", "OR", "TWENTY", "EIGHT", "POINT", "EIGHT"],
        ["IT'S", "RE", "ENTERED"],
    ]


def test_missing_words_are_pieced_together_or_spelt():
    lexicon, guessed = english_lexicon(["CAT", "BACKTICK", "MGCP"])
    assert guessed == ["BACKTICK", "MGCP"]
    spoken = {word: " ".join(variants[0]) for word, variants in lexicon.items()}
    assert spoken == {"CAT": "K AE T", "BACKTICK": "B AE K T IH K", "MGCP": "EH M JH IY S IY P IY"}


def test_a_hyphen_joins_words_and_other_signs_cannot_be_said():
    assert english_lexicon(["CAT-DOG"])[0] == {"CAT-DOG": [("K", "AE", "T", "D", "AO", "G")]}
    assert [word for word in ["'EM", "B2", "A--B", "-", "CAFÉ", "X-RAY'S"] if can_be_said(word)] == ["'EM", "X-RAY'S"]


def test_numbered_variants_belong_to_their_word(tmp_path):
    (tmp_path / "dic").write_bytes(b"\xef\xbb\xbf;;; note\r\nA   AH\r\n\r\nA(2)\tEY\r\nA AH\r\n")
    assert read_lexicon(tmp_path / "dic") == {"A": [("AH",), ("EY",)]}


@pytest.mark.parametrize("line", ["B", "B,B IY", "B;B IY", "B 0.5 B IY", "<s> SIL", "B B_B", "B #1"])
def test_a_bad_lexicon_line_is_named(tmp_path, line):
    (tmp_path / "dic").write_text(f"A AH\n{line}\n")
    with pytest.raises(EspressoError, match="line 2"):
        read_lexicon(tmp_path / "dic")


def read_arpa(lines):
    rows = [line.split("\t") for line in lines if "\t" in line]
    grams = {tuple(row[1].split()): (10 ** float(row[0]), 10 ** float([*row, 0][2])) for row in rows}

    def probability(gram):
        return grams[gram][0] if gram in grams else grams.get(gram[:-1], (0, 1))[1] * probability(gram[1:])

    return grams, probability


SENTENCES = st.lists(st.lists(st.sampled_from("abcd"), max_size=6), min_size=1, max_size=12)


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
    # Bigram counts 2, 1, 1, 1 give the discount 3/5. Predecessors a: 1, b: 1, </s>: 2 give the discount 1/2.
    unigram = (1 - 0.5) / 4 + (3 * 0.5 / 4) / 3
    assert probability(("a", "b")) == pytest.approx((1 - 0.6) / 2 + 0.6 * unigram, abs=1e-5)


def test_text_in_another_letter_case_is_refused(tmp_path):
    (tmp_path / "dic").write_text("A AH\n")
    (tmp_path / "text").write_text("a a\n")
    with pytest.raises(EspressoError, match="letter case"):
        train_lm(tmp_path / "text", tmp_path / "dic", tmp_path / "lm", 2)
