"""Writing out the numbers of a transcript that can be said in only one way. A wrong word is worse than a digit."""

from functools import cache

import regex

from espresso_ext.data.numerals import Numerals, regional_numerals

_WITHOUT_CASES = {"af", "ca", "da", "de", "en", "eo", "es", "fr", "id", "it", "ms", "nl", "pt", "sv", "tr"}
"""The languages in which a number changes at most with its gender, so that `Numerals` knows all its forms."""
_DOTTED_ORDINALS = {"da", "de", "tr"}
_ENDINGS = {"en": "st|nd|rd|th", "fr": "ers?|res?|e|ème", "ru": r"-\p{Cyrillic}{1,3}"}
"""What shows a number's form, as in 21st."""
_NUMBER = regex.compile(
    r"""
      (?<![^\s("«„“¿¡]) (?<![\p{N}\p{S}%#§]\s*)
      (?P<digits>[1-9][0-9]{0,2}0{0,6}) (?: (?P<percent>\s?%) | (?P<ending>-?\p{L}+) )?
      (?=[.,;:!?)"»“”…]*(?:\s|$)) (?!\s*[\p{N}\p{S}%‰])
    """,
    regex.VERBOSE,
)
"""A number that stands alone. One of over three digits that is not round may well be read digit by digit."""


def speak_numbers(text: str, language: str | None) -> str:
    if not language or not (regions := regional_numerals(language)):
        return text

    def said(found: regex.Match[str]) -> str:
        return _only_reading(found, regions) or found[0]

    return _NUMBER.sub(said, text)


def _only_reading(found: regex.Match[str], regions: list[Numerals]) -> str | None:
    numerals, number, ending = regions[0], int(found["digits"]), (found["ending"] or "").lower()
    language = numerals.language
    if ending:
        if not regex.fullmatch(_ENDINGS.get(language, ""), ending):
            return None
        kinds = ["ordinal", "cardinal"] if language == "ru" else ["ordinal"]
        forms = [form for form in _forms(language, number, *kinds) if form.endswith(ending.lstrip("-"))]
    elif language not in _WITHOUT_CASES or _may_be_ordinal(found, numerals):
        return None
    else:
        forms = _forms(language, number, "cardinal", *(["year"] if 1100 <= number < 10_000 else []))
    if found["percent"]:
        forms = [phrase.format(form) for form in forms for phrase in numerals.percents if phrase != "{}"]
    spellings = {regex.sub(r"[\s\u00ad-]", "", form.replace("ё", "\u0435")) for form in forms}
    return forms[0] if len(spellings) == 1 else None


@cache
def _forms(language: str, number: int, *kinds: str) -> list[str]:
    return [form for each in regional_numerals(language) for kind in kinds for form in each.spell(number, kind)]


def _may_be_ordinal(found: regex.Match[str], numerals: Numerals) -> bool:
    """Whether a month stands beside the number, or a full stop that may mark an ordinal."""
    before, after = found.string[max(found.start() - 20, 0) : found.start()], found.string[found.end() :][:20]
    beside = regex.findall(r"(\p{L}+)\.?\s+$", before) + regex.findall(r"^\s+(?:de\s+|of\s+)?(\p{L}+)", after)
    is_dotted = after.startswith(".") and numerals.language in _DOTTED_ORDINALS
    return is_dotted or not numerals.months.isdisjoint(map(str.lower, beside))
