import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import split_before

from espresso_ext.alignment.transcript import read_words


def sentences(text):
    [words] = read_words([text], {})
    groups = split_before(words, lambda word: word.starts_sentence)
    return ["".join(word.text for word in group).strip() for group in groups]


@pytest.mark.parametrize(
    "expected",
    [
        "Dr. Lee met J. K. Smith in the U.S. last May.|“Why?” she asked.|It cost $3.50!",
        "« C’est fini ? »|— Oui , merci !",
        "你好。|再见！",
        "one two.|three four?|five",
        "Wait—what... no.|(See above.)|Fine.",
    ],
)
def test_sentences_end_at_their_punctuation(expected):
    assert sentences(expected.replace("|", " " * ("。" not in expected))) == expected.split("|")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Chapter One\nIt was a dark\nnight, and cold,\nI think. We\nleft.",
            "Chapter One|It was a dark night, and cold, I think.|We left.",
        ),
        ("press one\n\ngoodbye\r\nthank you", "press one|goodbye|thank you"),
        ("One\nword.\nEach\nLine", "One word.|Each Line"),
        ("My plan is B.\nYours is not.", "My plan is B.|Yours is not."),
        ("MARY: Well. So I\nJOHN: said no.", "Well.|So I|said no."),
    ],
)
def test_a_line_ends_a_sentence_unless_it_was_wrapped(text, expected):
    assert sentences(text) == expected.split("|")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text('aB1é好.,?!"«»—-¿ ', max_size=20).map(lambda line: f"{line}a"), min_size=1, max_size=4))
def test_the_words_texts_give_back_the_transcript(lines):
    [words] = read_words(["\n".join(lines)], {})
    assert "".join(word.text for word in words).split() == " ".join(lines).split()
    assert words[0].starts_sentence and all(word.spelling in word.text for word in words)
