import pytest

from espresso_ext.recognition.spelling import pronounce

NUMBERS = "zero one two three four five six seven eight nine ten nineteen twenty eighty first thousand hundred"
LEXICON = {word.upper(): [(word,)] for word in [*NUMBERS.split(), "u.s.", "yes", "don't"]}


def said(text, lexicon=LEXICON):
    [tokens], _ = pronounce([text], lexicon, True)
    return {token.spelling: [{" ".join(each) for each in piece} for piece in token.pieces] for token in tokens}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("“Yes,” Don’t!", {"“Yes,”": [{"yes"}], "Don’t!": [{"don't"}]}),
        ("U.S. twenty-one", {"U.S.": [{"u.s."}], "twenty-one": [{"twenty"}, {"one"}]}),
        ("one—two — [door slams] <unk> ...", {"one—": [{"one"}], "two": [{"two"}]}),
        ("21st 1,000", {"21st": [{"twenty first"}], "1,000": [{"one thousand", "one zero zero zero"}]}),
        ("Ж &", {"Ж": [set()], "&": [set()]}),
    ],
)
def test_words_keep_their_spelling(text, expected):
    assert said(text) == expected


def test_a_number_may_be_a_year_or_digits():
    assert {"nineteen eighty four", "one nine eight four"} <= said("1984")["1984"][0]


def test_numbers_are_read_in_the_language_of_the_lexicon():
    german = {word: [(word,)] for word in ["null", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben"]}
    assert said("3", german) == {"3": [{"drei"}]}
    assert said("3", {"yes": [("Y", "EH", "S")]}) == {"3": [set()]}


def test_each_chinese_character_is_a_word():
    assert said("“你好。”", {"你": [("n", "i")], "好": [("h", "ao")]}) == {"“你": [{"n i"}], "好。”": [{"h ao"}]}


def test_an_unknown_word_is_spelt_with_a_lexicon_of_letters():
    [[token]], guessed = pronounce(["Net!"], {"ten": [("t", "e", "n")]}, True)
    assert token.pieces == ((("n", "e", "t"),),) and guessed == {"net": [("n", "e", "t")]}
