"""A lexicon's words, cut as those of the transcripts are."""

import pytest

from espresso_ext.data.text import normalize
from espresso_ext.lm.spelling import SpeltLexicon


@pytest.fixture
def said(tmp_path):
    def said(lines, text, mode=True):
        (tmp_path / "lexicon").write_text(lines.replace(";", "\n"))
        spelt, words = SpeltLexicon(tmp_path / "lexicon", mode), normalize(text, mode)
        lexicon = spelt.entries | spelt.composed(words)
        return [" | ".join(map(" ".join, lexicon.get(word, []))) for word in words]

    return said


@pytest.mark.parametrize("mode", [True, False])
def test_a_word_with_an_apostrophe_is_made_of_its_parts(said, mode):
    lines = "l' l;l E l;qu' k;ami a m i;john dZ O n;'s z"
    expected = ["l a m i", "k l a m i", "E l", "dZ O n z", "l a m i z", ""]
    assert said(lines, "l'ami qu'l'ami l john's l'ami's d'ami", mode) == expected


def test_a_clitic_is_a_word_only_where_the_text_has_it_alone(said, tmp_path):
    assert said("L’ l;goin' g o n;ami a m i", "l' ami goin'") == ["l", "a m i", "g o n"]
    assert SpeltLexicon(tmp_path / "lexicon", True).entries.keys() == {"ami"}


def test_an_ending_sounds_as_in_the_lexicons_own_words(said):
    lines = ";".join(f"{name}o {name.upper()} OW;{name}o's {name.upper()} OW Z" for name in "bdfgjklmnp")
    assert said(f"{lines};'s EH S;ro R OW", "ro's") == ["R OW Z"]


def test_hyphens_join_words_or_part_them(said):
    assert said("well W EH L;known N OW N", "well-known", False) == ["W EH L N OW N"]
    assert said("well W EH L;well-known W EH L N OW N", "well-known") == ["W EH L", "N OW N"]
    assert said("tap T AE P;pat P AE T;it IH T;tip-pit T IH P P IH T", "tip-pit") == ["T IH P", "P IH T"]
