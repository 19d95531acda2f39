"""Reading Praat's text files, by the rules of "TextGrid file formats" in Praat's manual.

Such a file is a sequence of numbers, quoted texts and flags. All else is a comment, such as `xmin =` in the long form.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from espresso_ext.importing.annotations.tiers import Interval, Tier, labelled
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_json

SAVE_AS_TEXT = "Open it in Praat, and choose Save as text file."
_TOKEN = re.compile(r'!.*|(?P<text>"(?:[^"]|"")*"(?![^\s!]))|(?P<flag><\w+>)|(?P<number>[-+.\d"][^\s!]*)|[^\s=]+')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?=s?$)")
_TRIGRAPH = re.compile(r"\\(?=(..))")


class _Values:
    """The file's values, in order. Each is asked for by its kind, so that a damaged file is never read askew."""

    def __init__(self, file: Path, text: str) -> None:
        self._file, self._text = file, text
        self._tokens = (found for found in _TOKEN.finditer(text) if found.lastgroup)

    def text(self, what: str, *allowed: str) -> str:
        token = self._next("text", what)
        if allowed and token[0][1:-1] not in allowed:
            raise self._error(what, token)
        return _from_trigraphs(token[0][1:-1].replace('""', '"'))

    def number(self, what: str) -> float:
        token = self._next("number", what)
        if not (found := _NUMBER.match(token[0])):
            raise self._error(what, token)
        return float(found[0])

    def count(self, what: str) -> range:
        token = self._next("number", f"the number of {what}")
        if not re.fullmatch(r"\d{1,9}", token[0]):
            raise self._error(f"the number of {what}", token)
        return range(int(token[0]))

    def span(self) -> tuple[float, float]:
        """Praat allows times before 0, where the recording has no sound."""
        return max(self.number("a start time"), 0), self.number("an end time")

    def has_tiers(self) -> bool:
        return self._next("flag", "<exists>")[0] != "<absent>"

    def finish(self) -> None:
        if token := next(self._tokens, None):
            raise self._error("the end of the file, after the tiers and intervals that it counts", token)

    def _next(self, kind: str, what: str) -> re.Match[str]:
        token = next(self._tokens, None)
        if not token or token.lastgroup != kind:
            raise self._error(what, token)
        return token

    def _error(self, expected: str, token: re.Match[str] | None) -> EspressoError:
        line = self._text.count("\n", 0, token.start() if token else None) + 1
        found = repr(token[0][:80]) if token else "the end of the file"
        return EspressoError(
            f"{self._file} is damaged, or is not a TextGrid: at line {line}, expected {expected}, but found {found}.",
            "Correct that line, or restore the file.",
        )


def textgrid_tiers(file: Path, text: str) -> list[Tier]:
    """The interval tiers of a TextGrid in the long, the short or any freer form."""
    if text.lstrip().startswith('"Praat chronological'):
        raise EspressoError(f"{file} is a chronological TextGrid.", SAVE_AS_TEXT)
    values = _Values(file, text)
    values.text('"ooTextFile"', "ooTextFile", "ooTextFile short")
    values.text('"TextGrid"', "TextGrid")
    values.span()
    tiers = [_tier(values) for _ in (values.count("tiers") if values.has_tiers() else [])]
    values.finish()
    return tiers


def _tier(values: _Values) -> Tier:
    """A tier of points comes back empty."""
    kind, name = values.text("a tier's class", "IntervalTier", "TextTier"), values.text("a tier's name")
    values.span()
    return Tier(name, labelled(_intervals(values, kind)))


def _intervals(values: _Values, kind: str) -> Iterator[Interval]:
    for _ in values.count("intervals or points"):
        if kind == "IntervalTier":
            yield Interval(*values.span(), values.text("a label in quotes"))
        else:
            values.number("a point's time")
            values.text("a label in quotes")


def escaped(text: str) -> str:
    """The text with `\\bs` for each backslash that Praat would take for the start of a trigraph."""
    return _TRIGRAPH.sub(lambda found: "\\bs" if found[1] in _trigraphs() else "\\", text)


def _from_trigraphs(text: str) -> str:
    return re.sub(r"\\([^\\]{2})", lambda found: _trigraphs().get(found[1], found[0]), text)


@cache
def _trigraphs() -> dict[str, str]:
    """What Praat's backslashTrigraphsToUnicode$ makes of a backslash and each pair of characters, such as `a"`."""
    return read_json(Path(__file__).with_name("trigraphs.json"))
