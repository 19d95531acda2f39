import pytest

from espresso_ext.lm.english import can_be_said, english_lexicon


@pytest.mark.full
def test_missing_words_are_guessed_or_spelt():
    lexicon, guessed = english_lexicon(["CAT", "BACKTICK", "MGCP"])
    assert guessed == ["BACKTICK", "MGCP"]
    spoken = {word: " ".join(variants[0]) for word, variants in lexicon.items()}
    assert spoken == {"CAT": "K AE T", "BACKTICK": "B AE K T IH K", "MGCP": "EH M JH IY S IY P IY"}


def test_a_hyphen_joins_words_and_other_signs_cannot_be_said():
    assert english_lexicon(["CAT-DOG"])[0] == {"CAT-DOG": [("K", "AE", "T", "D", "AO", "G")]}
    assert [word for word in ["'EM", "B2", "A--B", "-", "CAFÉ", "X-RAY'S"] if can_be_said(word)] == ["'EM", "X-RAY'S"]
