"""Reading the lexicon, the texts, the LMs and the word list of a dictionary, in the spelling of the transcripts."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.data.text import Normalizer, mode_for
from espresso_ext.lm.arpa import SENTENCE_MARKS, UNKNOWN, read_unigrams
from espresso_ext.lm.lexicon import Lexicon
from espresso_ext.lm.spelling import SpeltLexicon
from espresso_ext.lm.word_lists import commonest_words
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import is_unprintable, read_lines
from espresso_ext.runtime.values import Normalization

_MOST_UNNORMALISED = 0.1
"""The share of the transcripts' words that normalising may change."""


class Reader:
    """`train` counts the training transcripts' words. `warnings` collects what is lost in reading."""

    def __init__(self, normalization: Normalization, train: Counter[str], language: str | None = None) -> None:
        self.warnings: list[str] = []
        self._mode, self._train, self._language = mode_for(train, normalization), train, language
        # Transcripts that were imported as they stood can have Chinese words of several characters. These stay whole.
        by_character, whole = Normalizer(), Normalizer(by_character=False)
        self._by_character = all(len(by_character(word)) <= len(whole(word)) for word in train)
        self._is_upper = sum(count for word, count in train.items() if word.isupper()) > 0.9 * train.total()

    def _normalizer(self) -> Normalizer:
        return Normalizer(self._mode, self._by_character)

    def _cased(self, word: str) -> str:
        """A normalised word is put in capitals if the transcripts are, as in many Kaldi recipes."""
        return word.upper() if self._mode and self._is_upper else word

    def check_transcripts(self) -> None:
        """Refuse transcripts whose words would not match those that this reader gives."""
        spell = self._normalizer()
        changed = [word for word, _ in self._train.most_common() if list(map(self._cased, spell(word))) != [word]]
        if sum(self._train[word] for word in changed if word != UNKNOWN) > _MOST_UNNORMALISED * self._train.total():
            raise EspressoError(
                f"the transcripts are not normalised, so their words would not match those of the LM: {some(changed)}.",
                "Give --normalize false, or import the corpus with the same --normalize.",
            )

    def sentences(self, text: Path) -> Iterator[list[str]]:
        spell = Normalizer(self._mode, self._by_character, self._language)
        yield from (list(map(self._cased, words)) for words in read_sentences(text, spell))
        self.warnings += [f"{text}: {message}" for message in (spell.summary(), *spell.warnings()) if message]

    def word_list(self, language: str) -> dict[str, float]:
        """The frequencies of the language's commonest words. The list writes ß as ss, so train's spelling wins."""
        spell, frequencies = Normalizer(self._mode or True, self._by_character), defaultdict[str, float](float)
        in_train = {word.casefold(): word for word, _ in reversed(self._train.most_common())}
        for entry, frequency in commonest_words(language).items():
            for word in spell(entry):
                frequencies[in_train.get(word, word.upper() if self._is_upper else word)] += frequency
        return frequencies

    def lexicon(self, file: Path) -> tuple[Lexicon, Callable[[Iterable[str]], Lexicon]]:
        """The file's entries, and a function that makes other words from their parts, as l'ami from l' and ami."""
        spelt = SpeltLexicon(file, self._mode, self._by_character)
        self.warnings += spelt.warnings

        def cased(lexicon: Lexicon) -> Lexicon:
            return {self._cased(word): variants for word, variants in lexicon.items()}

        def compose(words: Iterable[str]) -> Lexicon:
            return cased(spelt.composed(map(str.lower, words) if self._mode else words))

        return cased(spelt.entries), compose

    def lm_spellings(self, lm: Path) -> dict[str, str]:
        """The new spelling of each word that stays. Of words that get the same spelling, the likeliest stays."""
        spell, unigrams = self._normalizer(), read_unigrams(lm)
        words = [word for word in unigrams if word not in RESERVED_WORDS and word.lower() != UNKNOWN]
        by_spelling = {
            self._cased(pieces[0]): word
            for word in sorted(words, key=lambda word: (unigrams[word], word))
            if len(pieces := spell(word)) == 1 and pieces[0] not in RESERVED_WORDS
        }
        spellings = {word: spelling for spelling, word in by_spelling.items()}
        self.warnings += [f"{lm}: {message}" for message in spell.warnings()]
        if lost := [word for word in words if word not in spellings]:
            reason = "normalising splits, drops or merges them" if self._mode else "they hold white space"
            self.warnings.append(f"{lm}: left out {len(lost)} words, because {reason}: {some(lost)}.")
        return spellings


def read_sentences(text: Path, spell: Callable[[str], list[str]] = str.split) -> Iterator[list[str]]:
    """The words of each line of an LM's training text, without any <s> and </s>."""
    has_words, ids, number_of_lines = False, set[str](), 0
    for number, line in read_lines(text):
        if line == "\\data\\":
            raise EspressoError(f"{text} is an ARPA language model.", "Give it as --lm, or give plain text here.")
        number_of_lines += 1
        if len(ids) == number_of_lines - 1 and (first := re.match(r"\S*\d\S*\s", line)):
            ids.add(first[0])
        if words := [word for word in spell(line) if word not in SENTENCE_MARKS]:
            has_words = True
            yield words
        if is_unprintable("".join(words)) or "\x1b" in line:  # Normalising would glue a colour code to its word.
            raise EspressoError(f"{text}, line {number}: {line[:80]!r} has a control character.", "Remove it.")
    if not has_words:
        raise EspressoError(f"{text} has no words.", "Give a text file with a sentence on each line.")
    if len(ids) == number_of_lines > 2:
        raise EspressoError(
            f"every line of {text} starts with an id, such as {min(ids).strip()[:80]}.",
            "Give the sentences alone. `cut -d' ' -f2-` removes the ids.",
        )
