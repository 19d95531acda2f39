"""The words of a transcript as the user spelt them, and how each is pronounced."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import regex

from espresso_ext.data.numbers import language_of, readings
from espresso_ext.data.tags import split_tags
from espresso_ext.data.text import Normalizer, mode_for, normalize
from espresso_ext.importing.annotations.labels import split_labels
from espresso_ext.lm.g2p import guess_pronunciations
from espresso_ext.lm.letters import letters_of
from espresso_ext.lm.lexicon import Lexicon, Pronunciation, in_lower_case, phrase_pronunciations
from espresso_ext.runtime.values import Normalization

Variants = tuple[Pronunciation, ...]
Phrases = list[list[str]]
"""The ways to say one piece of a word, each as the lexicon's words."""
_TOKEN = regex.compile(r"\S+?(?:(?:[\u2013\u2014\u2026]|--+|\.\.\.)(?=\p{L})|(?!\S))")  # A dash can end a word too.
_SPOKEN = regex.compile(r"[\p{L}\p{N}\p{Sc}%&@+=§]")
_TURN = regex.compile(r"\n|(?<=[.?!]) +(?=\p{Lu}{3,}: )")  # Where a speaker's label may stand.
_MOST_READINGS, _USUAL_READINGS = 16, 3
"""The readings of a number that are tried, and those of them for which unknown words are guessed."""
_DICTIONARY_STEP = 8
"""Guesses are learnt from one in so many words of the dictionary. All of them would take many times as long."""


class Token(NamedTuple):
    """A word of a transcript."""

    spelling: str
    pieces: tuple[Variants, ...]
    """The pronunciations of each of its parts, of which twenty-one has two. A part that cannot be said has none."""
    speaker: str | None = None
    """The name in the last label before it, such as `MARY:`."""
    starts_sentence: bool = False
    """A line of several words counts as a sentence too."""


def pronounce(
    texts: Sequence[str],
    lexicon: Lexicon,
    mode: Normalization,
    dictionary: Lexicon | None = None,
    units: Sequence[str] = (),
) -> tuple[list[list[Token]], Lexicon]:
    """Each text's words, and the pronunciations that had to be guessed.

    Words that the lexicon lacks are looked up in `dictionary`, which is in lower case. Tags, speakers' labels and lone
    punctuation are not words. With the `units` of a CTC model, words are spelt, and nothing is guessed.
    """
    own = in_lower_case(lexicon)
    known, spell = (dictionary or {}) | own, Normalizer(mode_for(texts, mode or True))
    spoken = [list(_words(lines, known)) for lines in _labelled_lines(texts)]
    words = dict.fromkeys(word for each in spoken for word, *_ in each)
    language = language_of(known) if any(regex.search(r"\d", word) for word in words) else None
    pieces = {word: _pieces(word, known, spell, language) for word in words}
    needed = {part for each in chain(*pieces.values()) for phrase in each[:_USUAL_READINGS] for part in phrase}
    examples = dict(islice((dictionary or {}).items(), 0, None, _DICTIONARY_STEP)) | own
    guessed = {} if units else guess_pronunciations(examples, needed - known.keys())
    known |= guessed | _spelt(needed - known.keys(), units)
    said = {word: tuple(_variants(phrases, known) for phrases in each) for word, each in pieces.items()}
    return [[Token(word, said[word], speaker, starts) for word, speaker, starts in each] for each in spoken], guessed


def _spelt(words: Iterable[str], units: Sequence[str]) -> Lexicon:
    """The words whose letters the model has, in either case. An apostrophe or a mark that it lacks is left out."""
    own = {unit.lower(): unit for unit in units} | {unit: unit for unit in units}
    spellings = {word: [each for each in letters_of(word) if each in own or each.isalnum()] for word in words}
    return {
        word: [tuple(map(own.__getitem__, each))]
        for word, each in spellings.items()
        if each and own.keys() >= set(each)
    }


def _labelled_lines(texts: Sequence[str]) -> list[list[tuple[str | None, str]]]:
    """Each text's lines with their labels. All the texts together show whether labels are usual."""
    lines = [[line.strip() for line in _TURN.split(" ".join(split_tags(text)[::2]))] for text in texts]
    labelled = iter(split_labels([[line] for line in chain(*lines) if line]))
    return [[next(labelled)[0] for line in each if line] for each in lines]


def _words(lines: list[tuple[str | None, str]], known: Lexicon) -> Iterator[tuple[str, str | None, bool]]:
    """Each word with its speaker, and whether it starts a sentence."""
    speaker, starts_sentence = None, True
    for label, text in lines:
        words = [word for token in _TOKEN.findall(text) for word in _split(token, known)]
        is_phrase = len(words) > 1  # Some transcripts have a line for each word.
        speaker, starts_sentence = label or speaker, starts_sentence or is_phrase
        for word in words:
            yield word, speaker, starts_sentence
            starts_sentence = bool(regex.search(r"\p{Sentence_Terminal}\p{P}*$", word))
        starts_sentence |= is_phrase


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


def _pieces(word: str, known: Lexicon, spell: Normalizer, language: str | None) -> list[Phrases]:
    """A word that the lexicon has is one piece. In any other, each part and each number is one."""
    if whole := [[form] for form in dict.fromkeys((word.lower(), _bare(word))) if form in known]:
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
