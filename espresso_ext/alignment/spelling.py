"""How each word of a transcript is pronounced, or spelt in the letters of a CTC model."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

import regex

from espresso_ext.alignment.transcript import Written, bare, read_words
from espresso_ext.data.numbers import language_of, readings
from espresso_ext.data.text import Normalizer, mode_for
from espresso_ext.lm.english import cmu_lexicon
from espresso_ext.lm.g2p import guess_pronunciations
from espresso_ext.lm.lexicon import Lexicon, Pronunciation, in_lower_case, phrase_pronunciations
from espresso_ext.runtime.values import Normalization

Variants = tuple[Pronunciation, ...]
Phrases = list[list[str]]
"""The ways to say one piece of a word, each as the lexicon's words."""
_MOST_READINGS, _USUAL_READINGS = 16, 3
"""The readings of a number that are tried, and those of them for which unknown words are guessed."""
_DICTIONARY_STEP = 8
"""Guesses are learnt from one in so many words of the dictionary. All of them would take many times as long."""
_ENGLISH_SHARE = 0.7
"""CMUdict has many names and short words, and so up to half of the words of a text in another language."""


class Token(NamedTuple):
    written: Written
    pieces: tuple[Variants, ...]
    """The pronunciations of each of its parts, of which twenty-one has two. A part that cannot be said has none."""


def pronounce(
    texts: Sequence[str],
    lexicon: Lexicon,
    mode: Normalization,
    dictionary: Lexicon | None = None,
    letters: Sequence[str] = (),
    language: str | None = None,
) -> tuple[list[list[Token]], Lexicon]:
    """Each text's words, and the pronunciations that had to be guessed.

    Words that the lexicon lacks are looked up in `dictionary`, which is in lower case. With the `letters` of a CTC
    model, words are spelt, and nothing is guessed. Numbers are read in the `language`, or else in that of the words.
    """
    own = in_lower_case(lexicon)
    known, spell = (dictionary or {}) | own, Normalizer(mode_for(texts, mode or True))
    written = read_words(texts, known)
    words = dict.fromkeys(word.spelling for word in chain(*written))
    if not language and any(regex.search(r"\d", word) for word in words):
        language = _language_of_text(set(map(bare, words))) if letters else language_of(known)
    pieces = {word: _pieces(word, known, spell, language) for word in words}
    needed = {part for each in chain(*pieces.values()) for phrase in each[:_USUAL_READINGS] for part in phrase}
    examples = dict(islice((dictionary or {}).items(), 0, None, _DICTIONARY_STEP)) | own
    guessed = {} if letters else guess_pronunciations(examples, needed - known.keys())
    known |= guessed | _spelt(
        {part for each in chain(*pieces.values()) for part in chain(*each)} - known.keys(), letters
    )
    said = {word: tuple(_variants(phrases, known) for phrases in each) for word, each in pieces.items()}
    return [[Token(word, said[word.spelling]) for word in each] for each in written], guessed


def _language_of_text(words: set[str]) -> str | None:
    """English if CMUdict has most of the words, and otherwise the language of any numbers that are written out."""
    spelt = set(filter(str.isalpha, words))
    return "en" if len(spelt & cmu_lexicon().keys()) > _ENGLISH_SHARE * len(spelt) else language_of(words)


def _spelt(words: Iterable[str], letters: Sequence[str]) -> Lexicon:
    """The words whose letters the model has, in either case. An apostrophe or an accent that it lacks is left out.

    A Hangul syllable that it lacks falls into its letters.
    """
    own, spelt = {unit.lower(): unit for unit in letters} | {unit: unit for unit in letters}, Lexicon()
    for word in words:
        plain = (each for part in word for each in ([part] if part in own else unicodedata.normalize("NFD", part)))
        if (spelling := [each for each in plain if each in own or each.isalnum()]) and own.keys() >= set(spelling):
            spelt[word] = [tuple(map(own.__getitem__, spelling))]
    return spelt


def _pieces(word: str, known: Lexicon, spell: Normalizer, language: str | None) -> list[Phrases]:
    """A word that the lexicon has is one piece. In any other, each part and each number is one."""
    if whole := [[form] for form in dict.fromkeys((word.lower(), bare(word))) if form in known]:
        return [whole]  # A full stop may end a sentence, or an abbreviation such as `in.`.
    pieces: list[Phrases] = []
    for *ways, written in readings(word, language) if language else [[word]]:
        # A letter's name can differ from the word that it spells, as for A. CMUdict has the names with a full stop.
        names = {letter: f"{letter}." for letter in written.lower() if f"{letter}." in known}
        phrases = [[names.get(part, part) for part in spell(way)] for way in ways]
        pieces += [phrases] if phrases else [[[part]] for part in spell(written)]
    return pieces or [[[word]]]


def _variants(phrases: Phrases, known: Lexicon) -> Variants:
    sayable = filter(None, (phrase_pronunciations(phrase, known) for phrase in phrases))
    return tuple(dict.fromkeys(chain.from_iterable(islice(sayable, _MOST_READINGS))))
