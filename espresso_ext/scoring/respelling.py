"""Writing another recognizer's text as the references are written, so that only its real errors count."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain

import kaldialign
import numpy as np

from espresso_ext.data.numbers import readings
from espresso_ext.data.numerals import LANGUAGES, locale_of
from espresso_ext.data.tags import split_tags
from espresso_ext.data.text import Normalizer, mode_for
from espresso_ext.runtime.values import DOTLESS_I_LANGUAGES

Choices = list[list[str]]
"""The word sequences that one piece of text may stand for."""

_GAP = " "
_ENGLISH_SHORT_FORMS = {
    "mr": ["mister"],
    "mrs": ["missus", "misses"],
    "dr": ["doctor"],
    "st": ["saint", "street"],
    "ok": ["okay"],
    "okay": ["ok"],
    "alright": ["all right"],
    "a.m": ["am"],
    "p.m": ["pm"],
    "pm": ["p m"],
    "&": ["and"],
    "%": ["percent"],
}
_SHORT_FORM = re.compile(r"(\b(?:mrs?|dr|st|ok|okay|alright|[ap]\.m|pm)\b(?!['\u2019])|[&%])", re.I | re.A)
_SAMPLE = 20
"""The number of utterances with digits from which their language is told."""


class Respeller:
    """Spells out numbers, drops punctuation, and takes the letter case of the references.

    `unify` gives equivalent spellings one form, so that they count as the same when a number's reading is chosen.
    """

    def __init__(
        self, references: Iterable[list[str]], language: str, unify: Callable[[list[str]], list[str]] = list
    ) -> None:
        locale = locale_of(language)
        self._language, language = language, locale.language if locale else language
        self._is_english = language == "en"
        words = list(chain.from_iterable(references))
        self._has_dotless_i = language in DOTLESS_I_LANGUAGES or mode_for(words, True) in DOTLESS_I_LANGUAGES
        self._normalizer, self._unify = Normalizer("tr" if self._has_dotless_i else True), unify
        self._is_upper = 2 * sum(map(str.isupper, words)) > len(words)

    def __call__(self, text: str, reference: list[str]) -> list[str]:
        """The words to score. A word that differs from the reference's only in case or punctuation is spelt like it."""
        parts = [self._normalize(word) for word in reference]
        plain = list(chain.from_iterable(parts))
        pieces = self.pieces(text, plain)
        if numbers := self._written_numbers(reference):
            pieces = [each for piece in pieces for each in _with_written(piece, numbers)]
        pairs = iter(kaldialign.align(plain, closest_reading(pieces, plain), _GAP))
        words: list[str] = []
        for written, own_parts in zip(reference, parts, strict=True):
            inserted, heard = _take_aligned(pairs, len(own_parts))
            words += map(self._cased, inserted)
            words += [written] if heard and heard == own_parts else map(self._cased, heard)
        return words + [self._cased(word) for _, word in pairs]

    def pieces(self, text: str, reference: list[str]) -> list[Choices]:
        """The readings of each piece. Where the reference has one with other spaces, that is a reading too."""
        letters = "".join(reference)
        word_at = {place: number for number, place in enumerate(accumulate(map(len, reference), initial=0))}

        def respaced(words: list[str]) -> Iterator[list[str]]:
            for found in re.finditer(f"(?=({re.escape(''.join(words))}))", letters) if words else ():
                if found.start(1) in word_at and found.end(1) in word_at:
                    yield reference[word_at[found.start(1)] : word_at[found.end(1)]]

        pieces = []
        for forms in self._readings(" ".join(split_tags(text)[::2])):
            choices = [self._normalize(form) for form in forms]
            # Spaces between digits are never moved, since 1 20 is not 12 0.
            spoken = [words for words in choices if len(forms) > 1 and not re.search(r"\d", "".join(words))]
            choices += [each for words in spoken if "".join(words) in letters for each in respaced(words)]
            pieces.append([list(words) for words in dict.fromkeys(map(tuple, choices))])
        return pieces

    def _normalize(self, text: str) -> list[str]:
        return self._unify(self._normalizer(text))

    def _written_numbers(self, reference: list[str]) -> dict[tuple[str, ...], Choices]:
        """The numbers that the reference has in digits, by each of their readings."""
        numbers: dict[tuple[str, ...], Choices] = {}
        for *spoken, written in readings(" ".join(reference), self._language):
            for form in spoken:
                numbers.setdefault(tuple(self._normalize(form)), []).append(self._normalize(written))
        return numbers

    def _readings(self, text: str) -> Iterator[list[str]]:
        is_after_number = False
        for forms in readings(text, self._language):
            if len(forms) > 1 or not self._is_english:
                yield forms
            else:
                parts = _SHORT_FORM.split(forms[0])
                if is_after_number and (morning := re.match(r"(?i) ?am\b", parts[0])):
                    yield ["am", "a m"]
                    parts[0] = parts[0][morning.end() :]
                for place, part in enumerate(parts):
                    yield [part, *_ENGLISH_SHORT_FORMS[part.lower()]] if place % 2 else [part]
            is_after_number = len(forms) > 1

    def _cased(self, word: str) -> str:
        if not self._is_upper:
            return word
        return (word.replace("i", "\u0130") if self._has_dotless_i else word).upper()


def language_of_numbers(texts: Mapping[str, str], references: Mapping[str, list[str]]) -> str:
    """The language in which the references spell out the most of the texts' numbers. English wins a tie."""
    sample = [key for key, text in texts.items() if re.search(r"\d", text)][:_SAMPLE]

    def share(language: str) -> float:
        respell, found = Respeller([references[key] for key in sample], language), []
        for key in sample:
            reference = Normalizer()(" ".join(references[key]))
            for choices in respell.pieces(texts[key], reference):
                if len(choices) > 1:
                    found.append(any(f" {' '.join(words)} " in f" {' '.join(reference)} " for words in choices))
        return sum(found) / len(found) if found else 0

    return "en" if not sample or share("en") > 0.5 else max(["en", *LANGUAGES], key=share)


def _with_written(piece: Choices, numbers: Mapping[tuple[str, ...], Choices]) -> Iterator[Choices]:
    """A piece of plain words, cut so that each number that it spells out may also be in the reference's digits."""
    if len(piece) > 1:
        yield piece
        return
    words, start, lengths = piece[0], 0, sorted(set(map(len, numbers)) - {0}, reverse=True)
    while start < len(words):
        runs = (words[start : start + length] for length in lengths)
        run = next((run for run in runs if tuple(run) in numbers), words[start : start + 1])
        yield [run, *numbers.get(tuple(run), [])]
        start += len(run)


def _take_aligned(pairs: Iterator[tuple[str, str]], count: int) -> tuple[list[str], list[str]]:
    """The hypothesis's words before the next `count` words of the reference, and those that are aligned with them."""
    before: list[str] = []
    within: list[str] = []
    taken = 0
    while taken < count:
        said, heard = next(pairs)
        taken += said != _GAP
        if heard != _GAP:
            (within if taken else before).append(heard)
    return before, within


def closest_reading(pieces: Sequence[Choices], reference: list[str]) -> list[str]:
    """One choice for each piece, such that the whole has the fewest errors. Ties go to the earlier choice.

    NIST's sclite treats alternative spellings in the same way.
    """
    if all(len(choices) == 1 for choices in pieces):
        return [word for [words] in pieces for word in words]
    said, nothing_heard = np.array(reference, object), np.arange(len(reference) + 1)
    # rests[k][j] is the least distance from the last k pieces to the last j words of the reference.
    rests = [nothing_heard]
    for choices in reversed(pieces[1:]):
        rests.append(np.min([_extend(rests[-1], words[::-1], said[::-1]) for words in choices], axis=0))
    chosen, distances = [], nothing_heard
    for choices, rest in zip(pieces, reversed(rests), strict=True):
        extended = [_extend(distances, words, said) for words in choices]
        best = int(np.argmin([(each + rest[::-1]).min() for each in extended]))
        chosen += choices[best]
        distances = extended[best]
    return chosen


def _extend(distances: np.ndarray, words: list[str], reference: np.ndarray) -> np.ndarray:
    """Given a hypothesis's edit distance to each prefix of the reference, the distances after these further words."""
    steps = np.arange(len(distances))
    for word in words:
        best = distances + 1
        best[1:] = np.minimum(best[1:], distances[:-1] + (reference != word))
        distances = np.minimum.accumulate(best - steps) + steps  # This allows for deletions.
    return distances
