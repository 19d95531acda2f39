import sys
import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from espresso_ext.data.corpora.english import split_sentences
from espresso_ext.data.text import Normalizer, graphemes, mode_for, normalize


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("“It’s well-known,” she said [noise]…", "it's well known she said"),
        ("[background noise] yes <door slams> [ cough ] no", "yes no"),
        ("{BR} we left {F uh } early {LG} ++NOISE++", "we left uh early"),
        ("(10 seconds of silence) (Laughter and applause) (door slams) *sighs* （笑） (long pause)", ""),
        (
            "he (not I) left (and music) ((we think)) (she laughs a lot) *now*",
            "he not i left and music we think she laughs a lot now",
        ),
        ("(see [noise] below) <<enter a new extension>>", "see below enter a new extension"),
        ("ma˧lu˩ ko˥ta˧mi˩˥", "ma˧lu˩ ko˥ta˧mi˩˥"),
        ("пeрвoe Mocквa Тhe wоrd λόγoς θo", "первое москва the word λόγος θo"),
        ("In Işık", "in ışık"),
        ("if a < b and c > d", "if a b and c d"),
        ("ПРИВЕТ, Мир! İyi STRAẞE", "привет мир iyi straße"),
        ("ＡＢ ﬁn co\u00adop", "ab fin coop"),
        ("Acme™ 3½", "acme 3½"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("র\u200d্যাব അവന്\u200d", "র\u200d্যাব അവന്\u200d"),
        ("\u200fمی\u200cروم؟", "می\u200cروم"),
        ("Ինչո՞ւ", "ինչու"),
        ("Col·legi צה״ל", "col·legi צה״ל"),
        ("今日はOKです。", "今 日 は ok で す"),
        ("น้ำทำ", "น้ำ ทำ"),
    ],
)
def test_text_is_normalised(text, words):
    assert normalize(text) == normalize(unicodedata.normalize("NFD", text)) == words.split()


@pytest.mark.parametrize("apostrophe", "'’‘‛`´′ʼ＇՚᾽׳")
def test_every_apostrophe_is_the_same_inside_a_word(apostrophe):
    assert normalize(f"Don{apostrophe}t") == ["don't"]


def test_turkish_has_its_own_lower_case():
    assert normalize("[background noise] Işık ışık İZMİR", "tr") == ["ışık", "ışık", "izmir"]
    assert mode_for(["Irmak akar.", "Kapı açık."], True) == mode_for(["IŞIK İKİ"], True) == "tr"
    assert mode_for(["I met Yıldız."], True) is True and mode_for(["Kapı açık."], False) is False


def test_words_that_mix_scripts_are_named():
    spell = Normalizer()
    assert spell("первoe Javaскрипт θiŋ") == ["первое", "javaскрипт", "θiŋ"]
    assert [message.split(": ")[1] for message in spell.warnings()] == ["первoe.", "Javaскрипт."]


def test_what_is_dropped_is_counted():
    spell = Normalizer()
    assert spell.summary() == "" and spell("[Noise] 5% of €3, [noise] or 9%.") == ["5", "of", "3", "or", "9"]
    assert spell.summary() == (
        "normalising dropped 2 tags ('[noise]'), 3 symbols ('%', '€'), 2 punctuation marks (',', '.')."
    )


def test_no_letter_mark_or_digit_of_unicode_splits_a_word():
    characters = regex.findall(r"[\p{L}\p{M}\p{N}]", "".join(map(chr, range(sys.maxunicode + 1))))
    spell = Normalizer(by_character=False)
    assert len(spell(" ".join(f"a{each}b" for each in characters))) == len(characters) and not spell.dropped


LETTER = st.characters(categories=["Lu", "Ll", "Lo"], max_codepoint=0xDFF)
INNER = st.one_of(LETTER, st.characters(categories=["M"]), st.sampled_from("'’`ʼ\u200c\u200d\u00ad"))
WORD = st.tuples(LETTER, st.text(INNER, max_size=6), LETTER).map("".join)


@settings(derandomize=True)
@given(st.lists(WORD), st.sampled_from([" ", "\u00a0", ", ", "—", "™", " [a tag] "]), st.sampled_from([True, "tr"]))
def test_words_are_neither_split_nor_merged(words, gap, mode):
    alone = [normalize(word, mode) for word in words]
    assert all(len(each) == 1 for each in alone) and normalize(gap.join(words), mode) == [each[0] for each in alone]


@settings(derandomize=True, max_examples=300)
@given(st.text(st.one_of(st.characters(), INNER)), st.sampled_from([True, "tr"]))
def test_normalised_text_stays_as_it_is_and_can_be_spelt(text, mode):
    words = normalize(text, mode)
    assert normalize(" ".join(words), mode) == words == " ".join(words).split() and all(map(graphemes, words))


def test_graphemes_are_letters_marks_and_jamo():
    assert graphemes("it's") == ("i", "t", "s") and len(graphemes("한")) == 3 and graphemes("कि") == ("क", "U+093F")


def test_english_is_written_as_it_is_spoken():
    assert split_sentences("Dial 500, or 28.8... It's re-entered!") == [
        ["DIAL", "FIVE", "HUNDRED", "OR", "TWENTY", "EIGHT", "POINT", "EIGHT"],
        ["IT'S", "RE", "ENTERED"],
    ]
