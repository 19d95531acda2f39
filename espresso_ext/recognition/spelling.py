"""The words of a transcript as the user spelt them, and how each is pronounced."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import regex
from num2words import CONVERTER_CLASSES, num2words

from espresso_ext.data.text import Normalizer, normalize
from espresso_ext.lm.g2p import guess_pronunciations
from espresso_ext.lm.lexicon import Lexicon, Pronunciation
from espresso_ext.runtime.values import Normalization

Variants = tuple[Pronunciation, ...]
_TAG = regex.compile(r"\[[^\[\]]*\]|<(?!\s)[^<>]*(?<!\s)>")
_TOKEN = regex.compile(r"\S+?(?:(?:[\u2013\u2014\u2026]|--+|\.\.\.)(?=\p{L})|(?!\S))")  # A dash can end a word too.
_SPOKEN = regex.compile(r"[\p{L}\p{N}\p{Sc}%&@+=§]")
_NUMBER = regex.compile(r"([0-9]{1,12})(st|nd|rd|th)?")


class Token(NamedTuple):
    """A word of a transcript."""

    spelling: str
    pieces: tuple[Variants, ...]
    """The pronunciations of each of its parts, of which twenty-one has two. A part that cannot be said has none."""


def pronounce(texts: Sequence[str], lexicon: Lexicon, mode: Normalization) -> tuple[list[list[Token]], Lexicon]:
    """Each text's words, and the pronunciations that had to be guessed. Tags and lone punctuation are not words."""
    known: Lexicon = {}
    for word, variants in lexicon.items():
        known[word.lower()] = list(dict.fromkeys(known.get(word.lower(), []) + variants))
    spell = Normalizer(mode or True)
    spellings = [
        [word for each in _TOKEN.findall(_TAG.sub(" ", text)) for word in _split(each, known)] for text in texts
    ]
    parts = {word: _parts(word, known, spell) for word in dict.fromkeys(chain.from_iterable(spellings))}
    unknown = {part for each in parts.values() for part in each} - known.keys()
    numbers = {part: found for part in unknown if (found := _NUMBER.fullmatch(part))}
    language = _language(known) if numbers else None
    readings = {part: list(_readings(found[1], found[2], language)) for part, found in numbers.items() if language}
    needed = unknown - readings.keys() | {word for each in readings.values() for words in each for word in words}
    guessed = guess_pronunciations(lexicon, needed - known.keys())
    known |= guessed
    for part, each in readings.items():
        said = (tuple(chain(*(known[word][0] for word in words))) for words in each if known.keys() >= set(words))
        known[part] = list(dict.fromkeys(said))
    tokens = {word: Token(word, tuple(tuple(known.get(part, ())) for part in each)) for word, each in parts.items()}
    return [[tokens[word] for word in words] for words in spellings], guessed


def _bare(word: str) -> str:
    return regex.sub(r"^\p{P}+|\p{P}+$", "", word).lower()


def _split(token: str, known: Lexicon) -> list[str]:
    """The token itself or, in a script that is written without spaces, each character with its punctuation."""
    if not _SPOKEN.search(token):
        return []
    if token.isascii() or _bare(token) in known or normalize(token) == Normalizer(by_character=False)(token):
        return [token]
    words = [""]
    for character in regex.findall(r"\X", token):
        if 0 < len(normalize(words[-1])) < len(normalize(words[-1] + character)):
            words.append("")
        words[-1] += character
    return words


def _parts(word: str, known: Lexicon, spell: Normalizer) -> list[str]:
    whole = [form for form in (word.lower(), _bare(word)) if form in known][:1]
    return whole or spell(regex.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", word)) or [word]


def _language(known: Lexicon) -> str | None:
    """The language whose names for 0 to 12 the lexicon has most of, if it has half of them."""
    counts = {
        language: sum(num2words(number, lang=language).lower() in known for number in range(13))
        for language in sorted(CONVERTER_CLASSES)
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > 6 else None


def _readings(digits: str, ordinal: str | None, language: str) -> Iterator[list[str]]:
    """The usual ways to say a number: as a quantity, as a year, and digit by digit."""
    for kind in ["ordinal"] if ordinal else ["cardinal", "year"]:
        with suppress(NotImplementedError, AttributeError, OverflowError):  # Some languages lack some kinds.
            words = normalize(num2words(int(digits), lang=language, to=kind))
            yield from (words, [word for word in words if word != "and"])
    if not ordinal:
        yield [word for digit in digits for word in normalize(num2words(int(digit), lang=language))]
