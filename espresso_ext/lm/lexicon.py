"""Reading and writing pronunciation lexicons, in the forms of Kaldi, Sphinx, CMUdict and Montreal Forced Aligner."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.lm.lexicon_checks import FORM, Line, check_columns, check_phones
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import is_unprintable, read_lines, require
from espresso_ext.runtime.ownership import publish_lines

Pronunciation = tuple[str, ...]
Lexicon = dict[str, list[Pronunciation]]

_is_number = re.compile(r"-?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?").fullmatch
_is_header = re.compile(
    r"(?i)(words?|spelling|orthography|graphemes?|entry)(\W+(prob\w*|phone(me)?s|pron\w*|ipa|transcription))+"
).fullmatch
# espeak's switches of language, such as (en), and marks of stress and of syllables that stand alone.
_NO_SOUND = re.compile(r"\([a-z]{2,3}(-[a-z0-9]+)*\)|^[\u02c8\u02cc\u203f.]$")


def read_lexicon(path: Path) -> Lexicon:
    """Each word's pronunciations. docs/language-models.md lists the forms that a line may take."""
    lines = []
    for number, text in read_lines(require(path, "the lexicon", "1 or 2")):
        word, *rest = text.split()
        lines.append(Line(number, text, word, rest))
    lines = _without_comments(lines)
    if lines and _is_header(lines[0].text):
        del lines[0]
    if not lines:
        raise EspressoError(f"{path} has no words.", FORM)
    check_columns(lines, path)
    lines = _without_phrases(lines, path)
    _skip_probabilities(lines, path)
    _keep_sounds(lines)
    check_phones(lines, path)

    lexicon: Lexicon = {}
    words = {line.word.lower() for line in lines}
    for line in lines:
        word = line.word
        if word.endswith(")") and not line.is_spelling():  # Sphinx writes the second pronunciation of A as A(2).
            word = base if (base := re.sub(r"(\(\d+\))+$", "", word)).lower() in words else word
        if word in RESERVED_WORDS:
            raise EspressoError(f"{path}, line {line.number}: Kaldi reserves the word {word}.", "Remove the line.")
        if is_unprintable("".join([word, *line.rest])):
            raise EspressoError(
                f"{path}, line {line.number}: {line.text[:80]!r} has a control character.", "Remove it."
            )
        add_variants(lexicon, word, [tuple(line.rest)])
    return lexicon


def _without_comments(lines: list[Line]) -> list[Line]:
    """A comment starts with # or ;;. Words can too, so the fields that follow decide: phones mean a word."""
    marked = {line.number: line for line in lines if "#" in line.text or line.word.startswith(";;")}
    if not marked:
        return lines
    phones = {phone for line in lines if line.number not in marked for phone in line.rest}
    comments = set()
    for line in marked.values():
        fields = list(takewhile(lambda field: not re.match(r"#(?!\d+$)", field), line.rest))
        after = line.rest[len(fields) + 1 :]
        if not (after and phones.issuperset(after)):  # Between phones, # is a phone, and will be refused as one.
            line.rest = fields
        if line.word.startswith(("#", ";;")) and not line.is_spelling():
            unknown = set(fields) - phones
            is_prose = any(map(_looks_like_prose, unknown)) if line.word.strip("#;") else bool(unknown)
            if is_prose or not fields:
                comments.add(line.number)
    return [line for line in lines if line.number not in comments]


def _looks_like_prose(field: str) -> bool:
    return len(field) >= 4 and field.isalpha()


def _without_phrases(lines: list[Line], path: Path) -> list[Line]:
    """Leave out entries of several words, which a tab or a no-break space shows. No transcript has such a word."""
    has_tabs = sum(line.text.startswith(f"{line.word}\t") for line in lines) >= len(lines) / 2
    # The first column ends at the first tab or, in a file or line without tabs, at the first space.
    starts_with_two_words = re.compile(r"\S+[^\S \t]+\S|\S+ +\S.*\t" if has_tabs else r"\S+[^\S \t]+\S").match
    doubtful = {line.number: line for line in lines if starts_with_two_words(line.text)}
    if not 0 < len(doubtful) <= len(lines) / 2:
        return lines
    phones = {phone for line in lines if line.number not in doubtful for phone in line.rest}
    # Without a tab, a second field in capitals after a word that has none is a phone that no other line has.
    phones |= {
        line.rest[0]
        for line in doubtful.values()
        if "\t" not in line.text and line.word.islower() and line.rest[0].isupper()
    }
    phrases = {
        number for number, line in doubtful.items() if line.rest[0] not in phones and not _is_number(line.rest[0])
    }
    if phrases:
        warn(f"{path}: left out {len(phrases)} entries of several words, on line {some(map(str, sorted(phrases)))}.")
    return [line for line in lines if line.number not in phrases]


def _skip_probabilities(lines: list[Line], path: Path) -> None:
    """Remove the numbers before the phones: a probability, and perhaps three more numbers on silence.

    Whole numbers can be phones, as in SAMPA. So a whole number counts as a probability only if every line starts with
    a probability, or if it is a 1 that never stands among the phones.
    """
    numbered = [line for line in lines if line.rest and _is_number(line.rest[0]) and not line.is_spelling()]
    if not numbered:
        return
    in_every_line = len(numbered) == len(lines) and all(
        len(line.rest) > 1 and float(line.rest[0].replace(",", ".")) <= 1 for line in lines
    )
    one_is_phone = any("1" in line.rest and not _is_number(line.rest[0]) for line in lines) or any(
        line.rest[-1] == "1" for line in numbered
    )
    skipped = set()
    for line in numbered:
        if line.rest[0].isdecimal() and not in_every_line and (line.rest[0] != "1" or one_is_phone):
            continue
        numbers = list(takewhile(_is_number, line.rest))
        fractions = list(takewhile(lambda number: not number.isdecimal(), numbers[1:]))
        del line.rest[: 4 if 4 <= len(numbers) < len(line.rest) else 1 + len(fractions)]
        skipped.add(line.number)
    if skipped:
        warn(f"{path}: the probabilities on {len(skipped)} lines are ignored. All pronunciations count alike.")
    if len(lines) / 2 < len(skipped) < len(lines):
        _check_unnumbered(lines, skipped, path)


def _check_unnumbered(lines: list[Line], numbered: set[int], path: Path) -> None:
    """Among lines with probabilities, a line without one must start with a known phone. Else its number is damaged."""
    phones = {phone for line in lines for phone in (line.rest if line.number in numbered else line.rest[1:])}
    for line in lines:
        if line.number not in numbered and len(line.rest) > 1 and line.rest[0] not in phones:
            raise EspressoError(
                f"{path}, line {line.number}: expected a probability, but found {line.rest[0][:80]!r}.",
                "Start its pronunciation with a number such as 1.0, as on the other lines.",
            )


def _keep_sounds(lines: list[Line]) -> None:
    """Remove what has no sound, and the bar with which fairseq's lexicons end every word."""
    if all(line.rest[-1:] == ["|"] and line.rest[1:] for line in lines):
        for line in lines:
            line.rest.pop()
    marked = set(filter(_NO_SOUND.search, set(chain.from_iterable(line.rest for line in lines))))
    for line in lines:
        if not marked.isdisjoint(line.rest) and not line.is_spelling():
            line.rest = [phone for field in line.rest if (phone := _NO_SOUND.sub("", field))] or line.rest


def write_lexicon(path: Path, lexicon: Lexicon) -> None:
    publish_lines(path, (" ".join([word, *phones]) for word in sorted(lexicon) for phones in lexicon[word]))


def add_variants(lexicon: Lexicon, word: str, variants: list[Pronunciation]) -> None:
    """Give the word those of the pronunciations that it does not have yet."""
    lexicon[word] = list(dict.fromkeys(lexicon.get(word, []) + variants))


def in_lower_case(lexicon: Lexicon) -> Lexicon:
    """Words that differ only in their case become one, with all their pronunciations."""
    merged: Lexicon = {}
    for word, variants in lexicon.items():
        add_variants(merged, word.lower(), variants)
    return merged


def phones_of(lexicon: Lexicon) -> set[str]:
    return {phone for variants in lexicon.values() for phones in variants for phone in phones}


def phrase_pronunciations(words: Sequence[str], lexicon: Lexicon) -> list[Pronunciation]:
    """A single word has all its pronunciations, and a word among others has its first. An unknown word leaves none."""
    if not words or not lexicon.keys() >= set(words):
        return []
    return lexicon[words[0]] if len(words) == 1 else [tuple(phone for word in words for phone in lexicon[word][0])]


def unstressed(variants: Iterable[Iterable[str]]) -> list[Pronunciation]:
    """The distinct pronunciations without CMUdict's stress digits."""
    return list(dict.fromkeys(tuple(phone.rstrip("012") for phone in each) for each in variants))
