"""The ways in which written text may have been said. "1905" is a year, a quantity or four digits."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from num2words import CONVERTER_CLASSES, num2words

_MAX_DIGITS = 15
"""A longer number is read only digit by digit."""
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_SHORT_FORMS = {
    "mr": ["mister"],
    "mrs": ["missus", "misses"],
    "dr": ["doctor"],
    "st": ["saint", "street"],
    "ok": ["okay"],
    "okay": ["ok"],
    "alright": ["all right"],
    "&": ["and"],
    "%": ["percent", "per cent"],
}
_ENGLISH = re.compile(
    r"(?P<currency>[$£€])?(?P<whole>\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:(?P<mark>[.:])(?P<part>\d+))?"
    r"(?P<ending>(?:st|nd|rd|th|'?s)\b)?"
    r"|(?P<short>\b(?:mrs?|dr|st|ok|okay|alright)\b(?!['\u2019])|[&%])",
    re.IGNORECASE | re.ASCII,
)
_DIGITS = re.compile(r"[0-9]+")
_TAG = re.compile(r"\[[^\[\]]*\]|<[^<>\s]*>")


def can_spell_numbers(language: str) -> bool:
    return language in CONVERTER_CLASSES


def readings(text: str, language: str) -> Iterator[list[str]]:
    """Cut the text into pieces, and give the readings of each, with the most usual first.

    The written form is always among them, for a corpus whose transcripts have digits.
    """
    text, end = _TAG.sub(" ", text), 0
    for found in (_ENGLISH if language == "en" else _DIGITS).finditer(text):
        yield [text[end : found.start()]]
        if found.lastgroup == "short":
            yield [found[0], *_SHORT_FORMS[found[0].lower()]]
        else:
            spoken = _english_number(found) if language == "en" else _any_number(found[0], language)
            yield list(dict.fromkeys([*spoken, found[0]]))
        end = found.end()
    yield [text[end:]]


def _spelt(digits: str, language: str, kind: str = "cardinal") -> list[str]:
    """The number in words. The list is empty if num2words cannot spell it."""
    if len(digits) <= _MAX_DIGITS:
        with suppress(NotImplementedError, OverflowError, LookupError):
            return [num2words(int(digits), lang=language, to=kind)]
    return []


def _one_by_one(digits: str, language: str) -> list[str]:
    names = [name for digit in digits for name in _spelt(digit, language)]
    return [" ".join(names)] if names else []


def _any_number(digits: str, language: str) -> list[str]:
    """A number that starts with a zero is most likely a string of digits."""
    whole = _spelt(digits, language) + (_spelt(digits, language, "year") if len(digits) == 4 else [])
    return _one_by_one(digits, language) + whole if digits.startswith("0") else whole + _one_by_one(digits, language)


def _english_whole(digits: str) -> list[str]:
    plain = _any_number(digits, "en")
    if len(digits) == 3:  # As in a room number or a time: one oh five, three twenty.
        plain += [" ".join(pair) for pair in product(_spelt(digits[0], "en"), _any_number(digits[1:], "en"))]
    forms = [form for each in plain for form in (each.replace(" and ", " "), each)]
    forms += [re.sub(r"^one (?=hundred|thousand|.illion)", "a ", each) for each in forms]
    return forms + [each.replace("zero", zero) for zero in ("oh", "o") for each in forms]


def _english_number(found: re.Match[str]) -> list[str]:
    digits, part, ending = found["whole"].replace(",", ""), found["part"], (found["ending"] or "").lower()
    wholes = _english_whole(digits)
    if ending and not part and not ending.endswith("s"):
        return [form for each in _spelt(digits, "en", "ordinal") for form in (each.replace(" and ", " "), each)]
    forms = wholes
    if part:
        tails = ["o'clock", ""] * (part == "00") + _english_whole(part)
        if found["mark"] == ".":
            tails = [f"point {each}" for each in _one_by_one(part, "en") + _english_whole(part)] + tails
        forms = [f"{whole} {tail}" for whole, tail in product(wholes, tails)]
    if ending.endswith("s"):  # The 1990s.
        forms = [re.sub(r"y$", "ie", each) + "s" for each in forms]
    if unit := _CURRENCIES.get(found["currency"]):
        units = [unit, f"{unit}s"] if digits == "1" else [f"{unit}s", unit]
        cents = _spelt(part, "en") if part and part.strip("0") else []
        priced = product(wholes, units, ["and", ""], cents, ["cents", ""])
        forms = [" ".join(words) for words in (*priced, *product(forms, units))]
    return forms
