"""The words and sentences of a transcript, as the user wrote them."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import regex

from espresso_ext.data.tags import split_tags
from espresso_ext.data.text import Normalizer, normalize
from espresso_ext.importing.annotations.labels import split_labels

_TOKEN = regex.compile(r"(\S+?(?:(?:[\u2013\u2014\u2026]|--+|\.\.\.)(?=\p{L})|(?!\S)))(\s?)")  # A dash can end a word.
_SPOKEN = regex.compile(r"[\p{L}\p{N}\p{Sc}%&@+=§]")
_TURN = regex.compile(r"\n|(?<=[.?!]) +(?=\p{Lu}{3,}: )")  # Where a speaker's label may stand.
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}¿¡]")
_END = regex.compile(r"\p{Sentence_Terminal}[\p{P}\s]*$")
_DASH = regex.compile(r"\p{Pd}")
_ABBREVIATION = regex.compile(
    r"\p{P}*(?:(?:\p{Lu}\.)+|(?:\p{L}\.){2,}|(?:Mrs?|Ms|Dr|Prof|St|Sra?|Mme|Mlle|Fr|Hr|Rev|Gen|Capt|Lt|Mt|vs)\.)"
)
_MOST_LINES_A_SENTENCE = 3
"""A text with fewer full stops than this suggests is not punctuated, so each of its lines is a sentence."""


@dataclass
class Written:
    """A word of a transcript."""

    spelling: str
    text: str
    """The word with the lone punctuation beside it and any space after it. Joined, these give the transcript."""
    speaker: str | None = None
    """The name in the last label before it, such as `MARY:`."""
    starts_sentence: bool = False


def read_words(texts: Sequence[str], known: Container[str]) -> list[list[Written]]:
    """Each text's words. Tags, speakers' labels and lone punctuation are not words. A `known` word is never split."""
    lines = [[line.strip() for line in _TURN.split(" ".join(split_tags(text)[::2]))] for text in texts]
    labelled = iter(split_labels([[line] for line in chain(*lines) if line]))  # All texts show if labels are usual.
    return [_words([next(labelled)[0] for line in each if line], known) for each in lines]


def bare(word: str) -> str:
    return regex.sub(r"^\p{P}+|\p{P}+$", "", word).lower()


def _words(labelled: list[tuple[str | None, str]], known: Container[str]) -> list[Written]:
    lines, speaker, is_turn = list[list[Written]](), None, True
    for label, text in labelled:
        speaker, is_turn = label or speaker, is_turn or bool(label)
        if line := _line(text, speaker, known):
            line[0].starts_sentence, is_turn = is_turn, False
            lines.append(line)
    words = list(chain(*lines))
    has_capitals = any(word.spelling != word.spelling.lower() for word in words)
    is_prose = has_capitals and _MOST_LINES_A_SENTENCE * sum(bool(_END.search(w.text)) for w in words) > len(lines)
    is_list = len(words) == len(lines)  # Some transcripts have a line for each word.

    def goes_on(word: Written) -> bool:
        return is_prose and bare(word.spelling)[:1].islower() and word.spelling == word.spelling.lower()

    for before, word in chain.from_iterable(map(pairwise, lines)):
        is_end = _END.search(before.text) and not _ABBREVIATION.fullmatch(before.spelling)
        word.starts_sentence = bool(is_end) and not goes_on(word)
    for (*_, before), (word, *_) in pairwise(lines):
        is_wrapped = is_list or goes_on(word) or (is_prose and before.spelling.endswith((",", ";")))
        word.starts_sentence |= bool(_END.search(before.text)) or not is_wrapped
    return words


def _line(text: str, speaker: str | None, known: Container[str]) -> list[Written]:
    """Lone punctuation goes with the word before it, unless it opens a quotation or a sentence."""
    words, opening = list[Written](), ""
    for token, space in _TOKEN.findall(f"{text} "):
        if _SPOKEN.search(token):
            for spelling in _split(token, known):
                words.append(Written(spelling, opening + spelling, speaker))
                opening = ""
            words[-1].text += " " * len(space)
        elif opening or not words or _OPENING.match(token) or (_DASH.match(token) and _END.search(words[-1].text)):
            opening += token + " " * len(space)
        else:
            words[-1].text += token + " " * len(space)
    if words:
        words[-1].text += opening
    return words


def _split(token: str, known: Container[str]) -> Iterator[str]:
    """The token itself or, in a script that is written without spaces, each character with its punctuation."""
    if token.isascii() or bare(token) in known or normalize(token) == Normalizer(by_character=False)(token):
        yield token
        return
    word = ""
    for character in regex.findall(r"\X", token):
        if 0 < len(normalize(word)) < len(normalize(word + character)):
            yield word
            word = ""
        word += character
    yield word
