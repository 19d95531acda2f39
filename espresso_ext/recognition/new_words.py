"""The words and phrases that a user adds to a recognizer: reading them, spelling them its way, and pronouncing them."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.data.tables import read_table
from espresso_ext.data.text import Normalizer
from espresso_ext.kaldi.ctc import SPACE
from espresso_ext.kaldi.lang import NOISE, SILENCE, UNITS, UNUSED_WORDS, read_pronunciations, unmarked
from espresso_ext.lm.arpabet import english_dictionary, equivalents
from espresso_ext.lm.g2p import guess_pronunciations, similar_entries
from espresso_ext.lm.letters import follows_piece, letters_of, precedes_piece
from espresso_ext.lm.lexicon import Lexicon, Pronunciation, add_variants
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import is_unprintable, raw_lines, read_lines

DEFAULT_BOOST, MOST_BOOST = 3.0, 20
MOST_PHRASES, _MOST_WORDS, _MOST_PHONES = 10_000, 20, 200
_FORM = "Give a word or a phrase on each line, and then, if you like, a tab and its phones."
_SAMPLE = 2000
"""So many of the lexicon's words show how it is spelt."""


class SpokenWord(NamedTuple):
    text: str
    variants: tuple[Pronunciation, ...]


Phrase = tuple[SpokenWord, ...]


class Line(NamedTuple):
    place: str
    """Where it stands, for an error's message."""
    text: str


def read_entries(words: Iterable[str] | os.PathLike[str]) -> list[Line]:
    """The lines of a file, or the items of a list, without blank ones and comments."""
    if isinstance(words, os.PathLike):
        if not (file := Path(words)).exists() or file.is_dir():
            raise EspressoError(f"{file} is not a file.", _FORM)
        lines = [Line(f"{file}, line {number}", text) for number, text in enumerate(raw_lines(file), 1)]
    else:
        is_list = isinstance(words, Iterable) and not isinstance(words, str | Mapping)
        items = list(words) if is_list else []
        if not is_list or not all(isinstance(item, str) for item in items):
            raise EspressoError(
                f"the words are {words!r:.80}.",
                r'Give a list of strings, such as ["Ann", "VoIP\tV OY P"], or the pathlib.Path of a file.',
            )
        lines = [Line(f"item {number} of the words", text) for number, text in enumerate(items, 1)]
    kept = [line for line in lines if line.text.strip() and not re.match(r"\s*#(\s|$)", line.text)]
    if not kept and isinstance(words, os.PathLike):
        warn(f"{os.fspath(words)} has no words.")
    return kept


class Vocabulary:
    """The lexicon and the phones of a recognizer or a graph dir. A CTC model's phones are its letters."""

    def __init__(self, folder: Path) -> None:
        self.lexicon = read_pronunciations(folder)
        self.units = [unit for _, unit in read_lines(folder / UNITS)]
        self.is_ctc = SPACE in self.units
        self.phones = {
            unmarked(phone) for phone in read_table(folder / "phones.txt", "phone number") if phone.endswith("_S")
        }
        self.phones -= {SILENCE, NOISE, SPACE}
        unused = set((folder / UNUSED_WORDS).read_text(encoding="utf-8").split())
        self.words = [
            word
            for word in self.lexicon
            if word not in unused and not (self.is_ctc and (follows_piece(word) or precedes_piece(word)))
        ]
        """Those that the graph has, without the pieces with which CTC spells."""
        self.spells_freely = self.is_ctc and all(len(letters_of(word)) == 1 for word in self.words)
        """Whether this is a CTC graph with no words but letters."""
        sample = self.words[:: len(self.words) // _SAMPLE + 1]
        self._is_upper = sum(map(str.isupper, sample)) > 0.9 * len(sample)
        self._is_normalized = self._is_upper or sum(word != word.lower() for word in sample) < 0.1 * len(sample)
        text = " ".join(sample)
        self._by_character = text.isascii() or len(Normalizer()(text)) <= len(Normalizer(by_character=False)(text))

    @property
    def size(self) -> int:
        """The number of words among which the graph chooses."""
        return 1 if self.spells_freely else len(self.words)

    def spelt(self, text: str, dropped: list[str] | None = None) -> list[str]:
        """The text's words as the lexicon would have them. Symbols that this drops are added to `dropped`."""
        spell, words = Normalizer(self._is_normalized, self._by_character), []
        for word in text.split():
            if own := next(filter(self.lexicon.__contains__, (word, word.lower(), word.upper())), None):
                words.append(own)
            else:
                words += map(str.upper if self._is_upper else str, spell(word))
        if dropped is not None:
            dropped += (mark for mark in spell.dropped if mark in "#%&@" or unicodedata.category(mark[0])[0] == "S")
        return words

    def pronounce(self, words: Collection[str]) -> tuple[Lexicon, list[str]]:
        """The pronunciations that can be found, and the words among those that had to be guessed."""
        if self.is_ctc:
            return {word: [said] for word in words if self.phones.issuperset(said := letters_of(word))}, []
        found = {word: self.lexicon[word] for word in words if word in self.lexicon}
        if lacking := set(words) - found.keys():
            english = english_dictionary(self.lexicon, map(str.lower, lacking))
            found |= {word: english[word.lower()] for word in lacking if word.lower() in english}
        lacking -= found.keys()
        guessed = guess_pronunciations(similar_entries(self.lexicon, lacking), lacking) if lacking else {}
        return found | guessed, list(guessed)

    def phrases(self, lines: list[Line]) -> list[Phrase]:
        """Each line's words with their pronunciations. Lines with the same words and phones count once."""
        if len(lines) > MOST_PHRASES:
            raise EspressoError(
                f"{lines[MOST_PHRASES].place}: there are more than {MOST_PHRASES:,} words and phrases.",
                "For so many, make an LM that has them, and give it as --lm.",
            )
        entries = [(line, *self._parse(line)) for line in lines]
        given: Lexicon = {}
        for _, words, phones in entries:
            if phones and len(words) == 1:
                add_variants(given, words[0], [phones])
        wanted = {word for _, words, phones in entries if not phones for word in words}
        lexicon, guessed = self.pronounce(wanted - given.keys())
        lexicon |= given
        phrases = []
        for line, words, phones in entries:
            if phones and len(words) > 1:
                phrases.append(tuple(self._divided(words, phones)))
            elif unsaid := [word for word in words if word not in lexicon]:
                raise EspressoError(
                    f"{line.place}: cannot tell how to say {unsaid[0]!r}, from the letters that this recognizer knows.",
                    f"Respell it, or add a tab and some of these {self._unit}s: {' '.join(sorted(self.phones))}",
                )
            else:
                phrases.append(tuple(SpokenWord(word, tuple(lexicon[word])) for word in words))
        if guessed:
            said = (f"{word} ({' '.join(lexicon[word][0])})" for word in sorted(guessed))
            warn(f"guessed how to say {some(said)}. To correct one, add a tab and its phones.")
        return list(dict.fromkeys(phrases))

    @property
    def _unit(self) -> str:
        return "letter" if self.is_ctc else "phone"

    def _parse(self, line: Line) -> tuple[list[str], Pronunciation]:
        text, tab, rest = line.text.lstrip().partition("\t")
        if is_unprintable("".join(line.text.split())):
            raise EspressoError(f"{line.place}: {line.text.strip()[:80]!r} has a control character.", "Remove it.")
        if not tab:
            self._refuse_phones_without_tab(line)
        dropped: list[str] = []
        words, phones = self.spelt(text, dropped), tuple(map(self._phone, rest.split()))
        if not words or set(words) & set(RESERVED_WORDS):
            raise EspressoError(f"{line.place}: {text.strip()[:80]!r} is not a word or a phrase.", _FORM)
        if dropped:
            warn(f"{line.place}: {text.strip()!r} is taken as {' '.join(words)!r}. Write out its {some(dropped)}.")
        if unknown := [phone for phone in phones if phone not in self.phones]:
            raise EspressoError(
                f"{line.place}: {unknown[0][:80]!r} is not a {self._unit} of this recognizer.",
                f"After the tab, put spaces between {self._unit}s, which are: {' '.join(sorted(self.phones))}",
            )
        if len(words) > _MOST_WORDS or max(len(phones), len("".join(words))) > _MOST_PHONES:
            raise EspressoError(
                f"{line.place}: a phrase can have at most {_MOST_WORDS} words, and {_MOST_PHONES} letters or phones.",
                _FORM,
            )
        if 0 < len(phones) < len(words):
            raise EspressoError(f"{line.place}: there are {len(words)} words, and fewer {self._unit}s.", _FORM)
        return words, phones

    def _phone(self, field: str) -> str:
        """The recognizer's own name for a phone in another letter case, or with other marks of stress."""
        choices = (field, field.lower(), field.upper())
        own = next(filter(self.phones.__contains__, choices), None)
        return own or equivalents(self.phones).get(field.upper(), field)

    def _refuse_phones_without_tab(self, line: Line) -> None:
        """A phrase may end in a letter or two, as in `plan B`. More than that looks like a pronunciation."""
        _, *fields = re.split(r"[\s,;\"]+", line.text.strip(' \r\n,;"'))
        tail = list(takewhile(lambda field: self._phone(field) in self.phones, reversed(fields)))
        is_plain = all(len(field) == 1 or (field.islower() and field in self.lexicon) for field in tail)
        if len(tail) >= (3 if is_plain else 2) or (len(tail) == len(fields) > 1 and len(line.text.split()[0]) > 1):
            raise EspressoError(
                f"{line.place}: {line.text.strip()[:80]!r} seems to end in {self._unit}s, but has no tab.",
                "Put a tab before them. If they are words, end the line with a tab.",
            )

    def _divided(self, words: list[str], phones: Pronunciation) -> Iterator[SpokenWord]:
        """Share a phrase's phones among its words: as the lexicon says a word, or else by its share of the letters."""
        for number, word in enumerate(words):
            most = len(phones) - len(later := words[number + 1 :])
            known = (len(said) for said in self.lexicon.get(word, []) if later and said == phones[: len(said)])
            count = next(known, round(len(phones) * len(word) / len("".join([word, *later]))))
            yield SpokenWord(word, (phones[: (count := min(max(count, 1), most))],))
            phones = phones[count:]
