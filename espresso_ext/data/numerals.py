"""A language's words for whole numbers, and for the signs and units beside them.

Unicode's CLDR has each gender and case of a number. num2words adds other usual forms, and a few languages.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property, lru_cache

from babel import Locale, UnknownLocaleError
from babel.numbers import format_compact_decimal, get_currency_name, get_decimal_symbol
from babel.units import format_unit
from num2words import CONVERTER_CLASSES, num2words
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from espresso_ext.data import czech

# In the languages that are left out, a library gives two numbers the same words, fails, or never returns.
_CLDR_LANGUAGES = set(RbnfEngine.get_supported_languages()) - {"ak", "ff", "ga", "lt", "sl", "ta", "zu"}
_NUM2WORDS_LANGUAGES = set(CONVERTER_CLASSES) - {"am", "az", "cy", "kz", "tet"}
LANGUAGES = sorted(code for code in _CLDR_LANGUAGES | _NUM2WORDS_LANGUAGES if "_" not in code)
_RUSSIAN_YO = r"(?:(?<=\bтр)|(?<=\bчетыр))е(?=х|м\b|мстам)|(?<=четв)е(?=рт)"  # noqa: RUF001
_MORE_PERCENTS = {
    "cs": [f"{{}} procent{end}" for end in ("u", "em", "ům", "ech", "y")],
    "en": ["{} per cent"],
    "ru": [f"{{}} процент{end}" for end in ("у", "е", "ом", "ам", "ах", "ами")],  # noqa: RUF001
    "zh": ["百分之 {}"],
}
_COUNTS = (2, 1, 5)
"""Between them, they give a unit's singular and plurals."""
# Each library fails in its own ways on the kinds of numbers that it lacks for a language.
_LACKING = (ArithmeticError, AttributeError, LookupError, NotImplementedError, RbnfError, TypeError, ValueError)


def distinct(forms: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(" ".join(form.split()) for form in forms))


@cache
def locale_of(language: str) -> Locale | None:
    """The locale of a code such as de or pt-BR, or of a language's English name."""
    codes = {name.lower(): code for code, name in Locale("en").languages.items() if len(name) > 3}
    with suppress(UnknownLocaleError, ValueError):
        return Locale.parse(codes.get(language.lower(), language).replace("-", "_"))
    return None


@cache
def numerals_of(language: str) -> "Numerals | None":
    locale = locale_of(language)
    if locale and locale.language == "nb":  # Both libraries file Bokmål under Norwegian.
        locale = Locale("no")
    return Numerals(locale) if locale and locale.language in LANGUAGES else None


@cache
def regional_numerals(language: str) -> list["Numerals"]:
    """The language's numerals, and then those of its regions: 70 is septante in Belgium."""
    if not (numerals := numerals_of(language)):
        return []
    regions = sorted(
        code for code in _CLDR_LANGUAGES | _NUM2WORDS_LANGUAGES if code.startswith(f"{numerals.language}_")
    )
    return [numerals, *filter(None, map(numerals_of, regions))]


class Numerals:
    """Every method gives all the forms that it knows, with the most usual first."""

    def __init__(self, locale: Locale) -> None:
        self.language, self._locale = locale.language, locale
        self.decimal_mark = get_decimal_symbol(locale)
        codes = [f"{locale.language}_{locale.territory}", locale.language]
        self._code = next((code for code in codes if code in _NUM2WORDS_LANGUAGES), None)
        self._engine = next((RbnfEngine.for_language(code) for code in codes if code in _CLDR_LANGUAGES), None)
        self.spell = lru_cache(10_000)(self._spell)

    def _spell(self, number: float, kind: str = "cardinal") -> list[str]:
        """`kind` is cardinal, ordinal or year."""
        forms = []
        if self._engine and not (kind == "year" and self.language in ("ja", "yue", "zh")):  # Those lose their zeros.
            with suppress(*_LACKING):
                said = self._engine.format_number(number, FormatPurpose[kind.upper()])
                forms += [said.text, *said.text_by_ruleset.values()]
        if self._code:
            with suppress(*_LACKING):
                forms.append(num2words(number, lang=self._code, to=kind))
        forms = [form.replace(",", "").lower() for form in forms if form and not re.search(r"\d", form)]
        if self.language == "ru":  # The libraries never write ё, and a text may.
            forms = [each for form in forms for each in (form, re.sub(_RUSSIAN_YO, "ё", form))]
        elif self.language == "cs" and isinstance(number, int) and number > 0:
            if kind == "ordinal":
                forms = czech.ordinals(number, self.spell(number)[0]) if number <= 100 else []
            elif kind == "cardinal":
                forms += [more for form in forms for more in czech.more_cardinals(form)]
            elif 1100 <= number < 2000:
                rests = self.spell(number % 100) if number % 100 else [""]
                forms += [f"{self.spell(number // 100)[0]} set {rest}" for rest in rests]
        return distinct(forms)

    def price(self, amount: float, currency: str) -> list[str]:
        """An amount with cents, in full."""
        with suppress(*_LACKING):
            return [num2words(amount, lang=self._code, to="currency", currency=currency)]
        return []

    @cached_property
    def points(self) -> list[str]:
        """The names of the decimal mark."""
        fives = "|".join(map(re.escape, sorted(self.spell(5), key=len, reverse=True)))
        return distinct(
            found[1] for form in self.spell(5.5) if (found := re.fullmatch(f"(?:{fives})(.+?)(?:{fives})", form))
        )

    @cached_property
    def minuses(self) -> list[str]:
        """The words before a negative number."""
        five = self.spell(5)[0]
        return distinct(form.removesuffix(five) for form in self.spell(-5) if form.endswith(five) and form != five)

    @cached_property
    def months(self) -> set[str]:
        names = (
            self._locale.months[use][width] for use in ("format", "stand-alone") for width in ("wide", "abbreviated")
        )
        return {name.lower().split()[-1].rstrip(".") for each in names for name in each.values()}

    @cached_property
    def scales(self) -> dict[str, list[str]]:
        """The words that million, M and their like stand for."""

        def names(power: int, length: str) -> list[str]:
            texts = (format_compact_decimal(n * 10**power, format_type=length, locale=self._locale) for n in _COUNTS)  # type: ignore[arg-type]
            return distinct(found[1].lower() for text in texts if (found := re.fullmatch(r"[125]\s?(\D+?)\.?", text)))

        scales = {short: names(power, "long") for power in (3, 6, 9, 12) for short in names(power, "short")}
        scales |= {name: [name] for power in (3, 6, 9, 12) for name in names(power, "long")}
        return scales | ({"bn": ["billion"], "hundred": ["hundred"]} if self.language == "en" else {})

    def unit(self, name: str) -> list[str]:
        """The phrases of a CLDR unit, with {} in the number's place."""
        return distinct(re.sub(r"\d+", " {} ", format_unit(n, name, "long", locale=self._locale)) for n in _COUNTS)

    @cached_property
    def percents(self) -> list[str]:
        more = _MORE_PERCENTS.get(self.language, [])
        return [phrase for phrase in self.unit("concentr-percent") if "%" not in phrase] + more or ["{}"]

    def currency(self, code: str) -> list[str]:
        """Its name without its country, as in dollars, and in full."""
        names = [get_currency_name(code, count, self._locale) for count in _COUNTS]
        words = [[word for word in re.split(r"[\s-]", name) if len(word) > 2 and not word.isupper()] for name in names]
        # The noun is the first word or the last, and in English the last.
        ends = (-1,) if self.language == "en" else (0, -1)
        return distinct([*(each[end] for end in ends for each in words if each), *names])
