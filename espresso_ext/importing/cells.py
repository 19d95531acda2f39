"""Turning the values of a JSON or Parquet row into cells of text."""

import html
import math
import re
from typing import Any, NamedTuple

from espresso_ext.data.audio import HeldFile

Cells = dict[str, Any]
"""A row's values by column name."""
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")  # Scraped text is often escaped twice. Without `;`, as in R&D, it is text.
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_WORD_FIELDS = ("word", "text", "token")


class Nested(str):
    """A cell that holds a list or an object, and so cannot have a role. Its text says what it holds."""


class Stored(NamedTuple):
    """A shard's cell of audio. It has a file, or only the path of one, or a problem."""

    file: HeldFile | None = None
    path: str = ""
    problem: str = ""
    span: tuple[float, float | None, int | None] = (0.0, None, None)  # The start, end and channel, as in `Audio`.
    recording: str | None = None


def flat_cells(row: Cells) -> dict[str, str]:
    """An inner object gives columns such as `audio.start`. Its `path` is its own value, as in Hugging Face's data."""
    cells = {}
    for name, value in row.items():
        fields = value if isinstance(value, dict) else {}
        cells[name] = _cell(fields.get("path", value))
        cells |= {f"{name}.{key}": _cell(field) for key, field in fields.items() if key != "path"}
    return cells


def unescape(text: str) -> str:
    """The text with HTML's entities, such as &quot; and &#39;, as characters, and without a terminal's colour codes."""
    return _ENTITY.sub(lambda found: html.unescape(f"&{found[1]}"), _COLOUR.sub("", text))


def _cell(value: Any) -> str:
    """A list of words is joined. A list of sentences is not, since they may be alternatives."""
    if value is None or (isinstance(value, float) and math.isnan(value)):  # pandas writes NaN for an empty cell.
        return ""
    if isinstance(value, float) and value.is_integer():  # It writes 12.0 for 12 in a column that has an empty cell.
        return str(int(value))
    if isinstance(value, Stored):
        return value.path
    if isinstance(value, dict):
        words = _words_in(value)
        return _cell(words) if isinstance(words, list) or not value else Nested("an object")
    if not isinstance(value, list):
        return str(value).strip()
    words = []
    for item in value:
        word = _words_in(item) if isinstance(item, dict) else item
        if not isinstance(word, str) or (len(value) > 1 and len(word.split()) > 1):
            return Nested("a list that is not of single words")
        words.append(word.strip())
    return " ".join(words)


def _words_in(fields: dict[str, Any]) -> Any:
    return next((fields[name] for name in _WORD_FIELDS if name in fields), None)
