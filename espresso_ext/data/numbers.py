"""The ways in which a written number may be said. "1905" is a quantity, a year or four digits.

Every reading has the number's value, so that a wrong number never passes for the right one.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import islice, product

import regex

from espresso_ext.data.numerals import LANGUAGES, Numerals, distinct, numerals_of

_MAX_DIGITS = 15
"""A longer number is read only digit by digit."""
_MAX_PHRASES = 2000
_CURRENCIES = {"$": "USD", "£": "GBP", "€": "EUR", "¥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW", "₺": "TRY"}
_AFTER_THE_HOUR = {"de": ["uhr"], "es": ["y"], "it": ["e"], "pt": ["e"], "zh": ["点"], "ja": ["時"]}
_HALVES = {"cs": ["jeden a půl"], "de": ["anderthalb", "eineinhalb"], "ru": ["полтора", "полторы", "полутора"]}
"""The words for one and a half."""
_ENGLISH_PARTS = {"2": ["half", "halves"], "4": ["quarter", "quarters"]}
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"


def readings(text: str, language: str) -> Iterator[list[str]]:
    """Cut the text into pieces, and give the readings of each, with the most usual first and the written form last.

    A piece without a number has only its written form. So has all text in a language whose numbers are not known.
    """
    end, numerals = 0, numerals_of(language)
    if numerals:
        in_ascii = regex.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
        for found in _pattern(numerals).finditer(in_ascii):
            if found.start() > end:
                yield [text[end : found.start()]]
            yield [*distinct(_Number(found, numerals).readings()), text[found.start() : found.end()]]
            end = found.end()
    if end < len(text):
        yield [text[end:]]


def language_of(words: Collection[str]) -> str | None:
    """The language whose names for 0 to 12 are most often among these lower-case words, if half of them are."""

    def count(language: str) -> int:
        numerals = numerals_of(language)
        return sum(any(name in words for name in numerals.spell(number)) for number in range(13)) if numerals else 0

    if count("en") > 10:  # This spares loading every language.
        return "en"
    best = max(LANGUAGES, key=count)
    return best if count(best) > 6 else None


@cache
def _pattern(numerals: Numerals) -> regex.Pattern[str]:
    group, point = (r"\.", "[,.]") if numerals.decimal_mark == "," else (",", r"\.")
    money = f"[{''.join(_CURRENCIES)}]"
    return regex.compile(
        rf"""
          (?<!\d[:.])(?P<hour>[01]?\d|2[0-4])
            (?: (?::|\s?h\s?|\.(?=\d\d\s?(?:uhr|uur|h|[ap]\.?m)\b))(?P<minute>[0-5]\d)(?!:?\d)
                (?:\s?(?P<clock>uhr|uur|heures?|h)\b)?
              | \s?(?P<clock>h)\b )
        | (?<![\d/])(?P<above>[1-9])/(?P<below>[2-9]|10)(?![\d/])
        | (?P<code>(?<!{_LETTER})(?:{_LETTER}++\d++|\d++{_LETTER}++\d++)(?:{_LETTER}|\d)*)
        | (?P<minus>(?<![^\s(])[-\u2212])?
          (?:(?P<unit>{money}|%)\s?)?
          (?P<whole> [1-9]\d{{0,2}}(?:(?:{group}\d\d){{0,5}}(?:{group}\d{{3}})+|(?:[\p{{Zs}}'\u2019]\d{{3}})+)(?!\d)
            | \d+ | (?<!\S)(?=\.\d) )
          (?:(?<!\d[.,]\d{{1,2}}){point}(?P<fraction>\d++)(?![.,]\d))?
          (?:\s?(?P<scale>\L<scales>)\b(?:\.(?=\s?{money}))?)?
          (?(unit)|(?:\s?(?P<unit>{money}(?!\d)|%))?)
          (?:(?<=\d)(?:[-'\u2019:]|\.(?=[ºª]))?(?P<suffix>{_LETTER}++)(?!\d))?
        """,
        regex.VERBOSE | regex.IGNORECASE,
        scales=list(numerals.scales) or ["\0"],
    )


def _phrases(*slots: Iterable[str]) -> list[str]:
    """The phrases that take one form from each slot."""
    return [" ".join(forms) for forms in islice(product(*slots), _MAX_PHRASES)]


class _Number:
    """One match of the pattern."""

    def __init__(self, found: regex.Match[str], numerals: Numerals) -> None:
        self._found, self._numerals = found, numerals
        self._is_english = numerals.language == "en"

    def readings(self) -> list[str]:
        found = self._found
        if found["hour"]:
            return self._time(int(found["hour"]), found["minute"] or "00", found["clock"] or "")
        if found["above"]:
            return self._ratio(found["above"], found["below"])
        if found["code"]:
            runs = regex.findall(r"\d+|\D+", found["code"])
            return _phrases(*(self._whole(run) if run.isdecimal() else _letters(run) for run in runs))
        digits = regex.sub(r"\D", "", found["whole"])
        forms = self._decimal(digits, found["fraction"]) if found["fraction"] else self._whole(digits)
        if " " in found["whole"] and not found["fraction"]:  # They may be several numbers.
            forms += _phrases(
                *(
                    self._digits(run) if run[0] == "0" else self._whole(run)
                    for run in found["whole"].split(" ")
                    if run.isdecimal()
                )
            )
        if self._is_english and digits == "1" and not found["fraction"] and (found["scale"] or found["unit"]):
            forms.append("a")
        if scale := found["scale"]:
            forms = _phrases(forms, [*self._numerals.scales.get(scale.lower(), []), scale])
        if found["unit"] == "%":
            forms = [phrase.format(form) for form in forms for phrase in self._numerals.percents]
        elif found["unit"]:
            forms = self._money(forms, digits, _CURRENCIES[found["unit"]])
        if found["suffix"]:
            forms = self._suffixed(forms, digits, found["suffix"])
        elif found[0] == digits:
            forms += self._in_context(forms, digits)
        return _phrases([*self._numerals.minuses, *self._english("negative")], forms) if found["minus"] else forms

    def _english(self, *forms: str) -> list[str]:
        return list(forms) if self._is_english else []

    def _spelt(self, digits: str, kind: str = "cardinal") -> list[str]:
        if not 0 < len(digits) <= _MAX_DIGITS:
            return []
        forms = list(self._numerals.spell(int(digits), kind))
        if kind != "year" and regex.fullmatch(r"1(\d{2,3}|\d{5})", digits):  # One hundred may be said without its one.
            one = "|".join(map(regex.escape, sorted(self._numerals.spell(1), key=len, reverse=True)))
            forms += [regex.sub(f"^(?:{one})", "a" if self._is_english else "", form) for form in forms]
        elif self._is_english:
            forms += [regex.sub(r"^one (?=hundred|thousand|[bmt]r?illion)", "a ", form) for form in forms]
        return distinct(forms)

    def _digits(self, digits: str) -> list[str]:
        one_by_one = " ".join(self._numerals.spell(int(digit))[0] for digit in digits)
        zeros = self._numerals.spell(0) + self._english("oh", "o", "nought")
        return distinct(one_by_one.replace(zeros[0], zero) for zero in zeros)

    def _pair(self, digits: str) -> list[str]:
        """The last two digits of a room, a year or a time. Five is not enough for 05."""
        return self._digits(digits) if digits.startswith("0") else self._spelt(digits)

    def _whole(self, digits: str) -> list[str]:
        forms = self._spelt(digits)
        if len(digits) == 4 and digits[0] != "0":
            forms += self._spelt(digits, "year")
        if self._is_english and len(digits) in (3, 4) and digits[0] != "0":
            hundreds, rest = self._spelt(digits[:-2]), digits[-2:]
            if rest != "00":
                forms += _phrases(hundreds, self._pair(rest))
            if digits[-3] != "0":
                forms += _phrases(
                    hundreds, ["hundred"], _phrases(["", "and"], self._spelt(rest)) if int(rest) else [""]
                )
        # A number that starts with a zero is most likely a string of digits.
        return distinct(self._digits(digits) + forms if digits.startswith("0") else forms + self._digits(digits))

    def _decimal(self, digits: str, fraction: str) -> list[str]:
        wholes = self._spelt(digits) or self._digits(digits)
        if not digits.strip("0"):
            wholes += self._english("oh", "nought", "")
        tails = self._digits(fraction) + self._digits(fraction.rstrip("0") or "0")
        zeros = "0" * (len(fraction) - len(fraction.lstrip("0")))
        tails += _phrases(self._digits(zeros), self._spelt(fraction.lstrip("0")))
        forms = _phrases(wholes, self._numerals.points, distinct(tails))
        if not fraction.strip("0"):
            forms += wholes
        elif self._is_english and len(fraction) == 2 and digits.strip("0") and self._found["unit"] != "%":
            forms += _phrases(wholes, self._pair(fraction))  # A price or a time.
        if fraction.rstrip("0") == "5":
            forms += (
                _phrases(wholes, self._english("and a half")) if digits.strip("0") else self._english("half", "a half")
            )
        if self._numerals.language == "ru" and len(digits + fraction) <= _MAX_DIGITS:  # It names the tenths.
            forms += self._numerals.spell(float(f"{digits}.{fraction}"))[-1:]
        if self._numerals.language in _HALVES and (digits, fraction) == ("1", "5"):
            forms += _HALVES[self._numerals.language]
        if self._numerals.language in ("cs", "ru") and regex.fullmatch(r"\d\d?\.[0-5]\d", self._found[0]):  # A time.
            forms += self._time(int(digits), fraction, "")
        return forms

    def _money(self, amounts: list[str], digits: str, currency: str) -> list[str]:
        units, fraction = self._numerals.currency(currency), self._found["fraction"] or ""
        if self._found["scale"] or digits.endswith("000000"):
            if self._numerals.language in ("ca", "es", "fr", "it", "pt", "ro"):
                units += [of + unit for of in ("de ", "di ", "d'") for unit in units]
        elif 0 < len(fraction) <= 2 and int(fraction) and len(digits) <= _MAX_DIGITS - 2:
            cents = self._spelt(fraction.ljust(2, "0"))
            in_full = self._numerals.price(float(f"{digits}.{fraction}"), currency)
            coins = [price.split()[-1] for price in in_full] + (self._english("p") if currency == "GBP" else [])
            if not digits.strip("0"):
                return _phrases(cents, coins) + _phrases(amounts, units)
            wholes = self._spelt(digits) + (self._english("a") if digits == "1" else [])
            forms = _phrases(wholes, units, [*self._english("and"), ""], cents, [*coins, ""]) + in_full
            return forms + _phrases(amounts, units) + _phrases(wholes, self._pair(fraction.ljust(2, "0")))
        return _phrases(amounts, units)

    def _suffixed(self, forms: list[str], digits: str, suffix: str) -> list[str]:
        """An ordinal such as 21st or 2ème, a word such as 1990s or 90er, or a number and letters."""
        ending = suffix.lower().replace("º", "o").replace("ª", "a")
        ordinals = [form for form in self._spelt(digits, "ordinal") if form.endswith(ending)]
        if self._found["fraction"] or (self._is_english and len(ending) != 2):
            ordinals = []
        if self._is_english:
            plurals = [regex.sub(r"y$", "ie", form) + "s" for form in forms] if ending == "s" else []
            return ordinals or plurals + _phrases(forms, _letters(suffix))
        inflected = [form for form in forms if form.endswith(ending) and not ordinals]
        return ordinals + inflected + [form + ending for form in forms] + _phrases(forms, _letters(suffix))

    def _in_context(self, forms: list[str], digits: str) -> list[str]:
        """The readings that the text around a bare number allows: as a day, as an ordinal, or as a range's end."""
        text, (start, end) = self._found.string, self._found.span()
        before, after = text[max(start - 20, 0) : start].lower(), text[end : end + 20].lower()
        ordinals, more = self._spelt(digits, "ordinal"), []
        if len(digits) <= 2:
            if self._numerals.months.intersection(regex.findall(r"(\p{L}+)\.?\s+$", before)):
                more += _phrases(["", *self._english("the")], ordinals)
            if self._numerals.months.intersection(regex.findall(r"^\s+(?:de\s+|of\s+)?(\p{L}+)", after)):
                more += _phrases(["", *self._english("the")], ordinals, ["", *self._english("of")])
        # Many languages mark an ordinal with a full stop, and some say a year as one. Russian needs no mark.
        is_marked = after.startswith(".") or regex.fullmatch(r"(1\d|20)\d\d", digits)
        if self._numerals.language == "ru" or (is_marked and not self._is_english):
            more += ordinals
        if regex.search(r"\d[-\u2013]$", before):
            more += _phrases(self._english("to"), forms)
        if regex.search(r"\d\.$", before):
            more += _phrases([*self._numerals.points, *self._english("dot")], forms)
        return more

    def _time(self, hour: int, minute: str, clock: str) -> list[str]:
        hours, minutes = self._spelt(str(hour)), self._spelt(minute) if int(minute) else [""]
        if not self._is_english:
            words = [clock, *_AFTER_THE_HOUR.get(self._numerals.language, []), ""]
            words += [phrase.format("") for phrase in self._numerals.unit("duration-hour")]
            return _phrases(hours, distinct(words), minutes) + _phrases(hours, self._pair(minute), [clock, ""])
        if not int(minute):
            return _phrases(hours, ["o'clock", "", "hundred"] if clock == "" else [clock, "hours", "hour"])
        names = {15: ["quarter", "a quarter"], 30: ["half"]}
        forms = _phrases(hours, self._pair(minute), [clock])
        forms += _phrases(names.get(int(minute), minutes), ["past", "after"], hours)
        if (rest := 60 - int(minute)) < 30:
            forms += _phrases(names.get(rest, self._spelt(str(rest))), ["to"], self._spelt(str(hour % 12 + 1)))
        return forms

    def _ratio(self, above: str, below: str) -> list[str]:
        parts = self._spelt(below, "ordinal")
        if self._is_english:
            parts = _ENGLISH_PARTS.get(below, []) + [part + end for part in parts for end in ("", "s") if below != "2"]
        counts = self._spelt(above) + (self._english("a", "and a", "") if above == "1" else [])
        return _phrases(counts, parts) + _phrases(
            self._spelt(above), ["", *self._english("over", "out of")], self._spelt(below)
        )


def _letters(run: str) -> list[str]:
    """Letters beside digits are said one by one, or as a word."""
    return [" ".join(run), run] if len(run) <= 4 and run.isupper() else [run, " ".join(run)]
