"""Reading Praat's text files, by the rules of "TextGrid file formats" in Praat's manual.

Such a file is a sequence of numbers, quoted texts and flags. All else is a comment, such as `xmin =` in the long form.
"""

import re
from functools import cache
from pathlib import Path

from espresso_ext.importing.annotations.tiers import Interval, Tier, labelled
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_json

SAVE_AS_TEXT = "Open it in Praat, and choose Save as text file."
_TEXT = r'"((?:[^"]|"")*)"'
_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)s?"
_COUNT = r"(\d{1,9})"
_TOKEN = re.compile(rf'!.*|(?P<value>{_TEXT}(?![^\s!])|<\w+>|[-+.\d"][^\s!]*|\Z)|[^\s=]+')
_TRIGRAPH = re.compile(r"\\(?=(..))")


def textgrid_tiers(file: Path, text: str) -> list[Tier]:
    """The tiers of a TextGrid in the long, the short or any freer form. A tier of points comes back empty."""
    if text.lstrip().startswith('"Praat chronological'):
        raise EspressoError(f"{file} is a chronological TextGrid.", SAVE_AS_TEXT)
    values = (token for token in _TOKEN.finditer(text) if token["value"] is not None)

    def take(what: str, pattern: str) -> str:
        """The next value. Each is asked for by its form, so that a damaged file is never read askew."""
        token = next(values)
        if found := re.fullmatch(pattern, token[0]):
            return _from_trigraphs(found[1].replace('""', '"'))
        line, instead = text.count("\n", 0, token.start()) + 1, repr(token[0][:80]) if token[0] else "its end"
        raise EspressoError(
            f"{file} is damaged, or is not a TextGrid: at line {line}, expected {what}, but found {instead}.",
            "Correct that line, or restore the file.",
        )

    def span() -> tuple[float, float]:
        """Praat allows times before 0, where the recording has no sound."""
        return max(float(take("a start time", _NUMBER)), 0), float(take("an end time", _NUMBER))

    take('"ooTextFile"', '"(ooTextFile)(?: short)?"')
    take('"TextGrid"', '"(TextGrid)"')
    span()
    tiers, has_tiers = [], take("<exists>", r"<(\w+)>") != "absent"
    for _ in range(int(take("the number of tiers", _COUNT)) if has_tiers else 0):
        kind, name, intervals = take("a tier's class", '"(Interval|Text)Tier"'), take("a tier's name", _TEXT), []
        span()
        for _ in range(int(take("the number of intervals or points", _COUNT))):
            if kind == "Interval":
                intervals.append(Interval(*span(), take("a label in quotes", _TEXT)))
            else:
                take("a point's time", _NUMBER)
                take("a label in quotes", _TEXT)
        tiers.append(Tier(name, labelled(intervals)))
    take("the end of the file, after the tiers and intervals that it counts", "()")
    return tiers


def escaped(text: str) -> str:
    """The text with `\\bs` for each backslash that Praat would take for the start of a trigraph."""
    return _TRIGRAPH.sub(lambda found: "\\bs" if found[1] in _trigraphs() else "\\", text)


def _from_trigraphs(text: str) -> str:
    return re.sub(r"\\([^\\]{2})", lambda found: _trigraphs().get(found[1], found[0]), text)


@cache
def _trigraphs() -> dict[str, str]:
    """What Praat's backslashTrigraphsToUnicode$ makes of a backslash and each pair of characters, such as `a"`."""
    return read_json(Path(__file__).with_name("trigraphs.json"))
