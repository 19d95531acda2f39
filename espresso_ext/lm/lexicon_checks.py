"""Refusing a lexicon in which something other than phones follows the words, such as a note or a part of speech."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import regex

from espresso_ext.data.text import graphemes
from espresso_ext.runtime.errors import EspressoError

FORM = "Write a line of `word phone...` for each pronunciation, with spaces or tabs between the fields."
_ONLY_PHONES = "Leave only a word and one pronunciation on each line, with spaces between the phones."

_is_reserved_phone = regex.compile(r"<eps>|#.*|.*_[BEIS]").fullmatch
# HTML, or marks around all the phones. SAMPA uses some of these marks, but not in pairs.
_has_markup = regex.compile(
    r'</\w+>|<br ?/?>|&#?\w{2,};|^".*[^_]"$|^[“„].+[”“]$|^\*\*.+\*\*$|^/[^/]+/$|^\[[^\]]+ [^\[]+\]$'
).search
_has_column_after = regex.compile(r"\S+\t(?:[^\t ]*\t)*\S+ +[^\t#]+\t\s*[^\s#]").match
_has_column_before = regex.compile(r"\S+\t[^\s\d.#]\S*\t\S+ +[^\s#]").match
_has_word_last = regex.compile(r"\S+(?: \S+)+\t[^\s\d]\S*").fullmatch
_is_part_of_speech = regex.compile(
    r"[(\[]?(?:[nvar]|v[ti]|ad[jvp]|nnp?s?|vb[dgnpz]?|jj[rs]?|rb|dt|in|prp|c[cd]|uh|md|det|art|num|aux|int|noun|nom|ver"
    r"|verb|prep|pron|conj|intj|part|propn|[cs]conj)\.?[)\]]?",
    regex.IGNORECASE,
).fullmatch
# A word of ordinary letters, an abbreviation, a date, or a number that is no tone.
_is_like_a_note = regex.compile(
    r"\p{P}*(?:[[\p{Lu}\p{Ll}\p{Lo}]--[\u0250-\u02af]]{4,}(?:-\p{L}+)*\p{P}*|\p{L}{3}\.)|\(\p{L}{2,}\.?\)|n/a"
    r"|\P{L}*\d{4}\P{L}*|\d+[.,]\d+%?|(?![1-5]{2,3}$)\d{2,3}",
    regex.VERSION1,
).fullmatch
_is_ipa_word = regex.compile(r"(?=.*[\u0250-\u02af])(?:\P{Ll}*\p{Ll}){4}").match
# Pinyin has long syllables, and noises have long names.
_is_long_phone = regex.compile(
    r"(?:[zcs]h|[b-z])?(?:[iuv]?(?:[aeiou]ng|an|ao|ai|uo|ua|ou|[eu]n|[eu]i))|silence|noise|garbage|laugh(?:ter)?",
    regex.IGNORECASE,
).fullmatch


@dataclass(slots=True)
class Line:
    number: int
    text: str
    word: str
    rest: list[str]
    """The fields after the word."""

    def is_spelling(self) -> bool:
        """Whether it is a line of a graphemic lexicon. Such a line is never a comment and has no numbers to skip."""
        return tuple(self.rest) == graphemes(self.word)

    def refusal(self, path: Path, problem: str, remedy: str) -> EspressoError:
        return EspressoError(f"{path}, line {self.number}: {self.text[:80]!r} {problem}.", remedy)


Faults = Iterator[tuple[Line, str]]
"""Lines, each with what it has besides its phones."""


def check_columns(lines: list[Line], path: Path) -> None:
    """Refuse a table with another separator, or with its words last. A few words may hold a comma, but not most."""
    joined = [line for line in lines if regex.fullmatch(r'.+[,;|].*|".+"', line.word) and not line.is_spelling()]
    if len(joined) > len(lines) / 2:
        raise joined[0].refusal(path, "has quotes, or a separator other than spaces", FORM)
    swapped = [line for line in lines if _has_word_last(line.text)]
    # The words differ from line to line, where phones and notes come again.
    ends, starts = ({line.rest[-1] for line in lines if line.rest}, {line.word for line in lines})
    if len(lines) > 20 and len(ends) > len(lines) / 2 > len(starts):
        swapped = lines
    if len(swapped) > len(lines) / 2 and len(ends) >= len(starts):
        raise swapped[0].refusal(path, "has its phones before its word", "Swap the columns, so that the word is first.")


def check_phones(lines: list[Line], path: Path) -> None:
    counts = Counter(chain.from_iterable(line.rest for line in lines))
    reserved = set(filter(_is_reserved_phone, counts))
    for line in lines:
        if not line.rest:
            raise line.refusal(path, "has no phones", FORM)
        if used := reserved.intersection(line.rest):
            raise line.refusal(path, f"has the phone {min(used)}, which Kaldi reserves", "Rename it.")
    if not all(line.is_spelling() for line in lines):
        faults = _markup(lines), _unspaced(lines, counts), _end_columns(lines), _notes(lines, counts)
        for line, fault in chain(*faults, _stray_marks(lines, counts), _other_case(lines)):
            raise line.refusal(path, f"has {fault}", _ONLY_PHONES)


def _markup(lines: list[Line]) -> Faults:
    for line in lines:
        is_htk = line.rest[0] == f"[{line.word}]" and line.rest[1:]
        if (is_htk or _has_markup(" ".join(line.rest))) and not line.is_spelling():
            yield line, "quotes, brackets or markup among its phones"
        if "\t" in line.text and (_has_column_after(line.text) or _has_column_before(line.text)):
            yield line, "another column beside its phones"


def _unspaced(lines: list[Line], counts: Counter[str]) -> Faults:
    """A long word has a single phone only in a small lexicon of whole-word models, such as `yes yes`."""
    long = [line for line in lines if len(line.word) > 2 and line.word[0].isalpha()]
    single = [
        line for line in long if len(line.rest) == 1 and len(line.rest[0]) > 2 and not _is_long_phone(line.rest[0])
    ]
    if len(single) <= 50:
        single = [line for line in single if line.word.lower() not in line.rest[0].lower()]
    if len(single) <= len(long) / 2:
        single = [line for line in single if counts[line.rest[0]] == 1 and _is_ipa_word(line.rest[0])]
    for line in single:
        yield line, "no spaces between its phones, which espeak-ng writes with --sep=' '"


def _end_columns(lines: list[Line]) -> Faults:
    """A column of tags before or after the phones. Some short tags are phones too, but not on nearly every line."""
    inner = set(chain.from_iterable(line.rest[1:-1] for line in lines))
    for end in (0, -1):
        fields = {line.rest[end] for line in lines}
        tags = set(filter(_is_part_of_speech, fields))
        tagged = [line for line in lines if line.rest[end] in tags and len(line.rest) > 1]
        found = {line.rest[end] for line in tagged}
        foreign = [line for line in tagged if line.rest[end].lower() != line.word[end].lower()]
        is_plain = any(len(tag) > 2 or tag.lower() in ("nn", "vb") for tag in found - inner)
        is_many = len(lines) >= 12 or (len(lines) > 2 and len(found) > 1 and found.isdisjoint(inner))
        is_likely = is_many and len(foreign) > 0.7 * len(lines) and found - {"a"}
        if len(tagged) >= 0.9 * len(lines) and (is_plain or is_likely):
            yield tagged[0], f"a part of speech, {tagged[0].rest[end]}, as other lines do"
        # Only a mark of a word's end, such as | or sp, stands beside the phones of every word.
        field = lines[0].rest[end]
        is_mark = len(field) == 1 or field.lower() in ("sp", "sil")
        if len(lines) >= 12 and len(fields) == 1 and not is_mark and field not in inner:
            yield lines[0], f"{field[:40]!r} beside its phones, as every line does"


def _notes(lines: list[Line], counts: Counter[str]) -> Faults:
    """A field that looks like a word or a figure is a phone only if it somewhere stands between two phones."""
    if sum(map(str.isdecimal, counts.elements())) > counts.total() / 2:
        return
    suspects = {each for each in counts if _is_like_a_note(unicodedata.normalize("NFC", each))}
    suspects -= set(filter(_is_long_phone, suspects))
    holding = [line for line in lines if not suspects.isdisjoint(line.rest)]
    phones = set(chain.from_iterable(line.rest for line in lines if suspects.isdisjoint(line.rest)))
    for line in holding:
        known = [place for place, field in enumerate(line.rest) if field in phones]
        suspects.difference_update(line.rest[known[0] : known[-1]] if known else ())
    for line in holding:
        is_noise = len(line.rest) == 1 and not line.word[0].isalnum()
        for field in line.rest:
            is_own_model = len(line.rest) == 1 and field.lower().endswith(line.word.lower())
            if field in suspects and not (is_noise or is_own_model or field.lower() in line.word.lower()):
                yield line, f"{field[:40]!r}, which looks like a word or a note and not like a phone"


def _other_case(lines: list[Line]) -> Faults:
    """SAMPA has phones of both cases, but then it has them side by side."""
    cases = {line.number: "".join(line.rest) for line in lines if line.rest[1:] and line.word[0].isalpha()}
    others = [line for line in lines if not cases.get(line.number, "A").isupper()]
    if len(others) <= len(cases) / 4 and all(cases[line.number].islower() for line in others):
        for line in others:
            yield line, "phones in lower case, where the other lines have capitals"


def _stray_marks(lines: list[Line], counts: Counter[str]) -> Faults:
    """A mark of stress or of palatalisation is on many lines. A comma is then both inside them and at their ends."""
    for mark in (r'(?<!_)["“”]', r"[,;]$", r"^[/|]$"):
        marked = set(filter(regex.compile(mark).search, counts))
        holding = [line for line in lines if not marked.isdisjoint(line.rest) and not marked & set(line.word)]
        is_last = any(line.rest[-1] in marked for line in holding)
        is_inside = any(not marked.isdisjoint(line.rest[:-1]) for line in holding)
        if holding and (len(holding) <= len(lines) / 4 or ('"' not in mark and not (is_last and is_inside))):
            yield holding[0], "a quote or a separator among its phones"
