"""Cutting a CSV, TSV or JSON Lines file into rows of named cells."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from espresso_ext.importing.columns import Row, folders_near, match_columns
from espresso_ext.importing.entries import AUDIO_NAME, Reading, find_file
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import raw_lines, read_json, read_lines

_TITLE_LINES = 50
_FILE_NAME = re.compile(r"\d|\.\w")  # A digit or a suffix tells a recording's name from a column's.
_FORMULA_GUARD = re.compile(r"^'(?='*[=+\-@\t\r])")  # This apostrophe keeps a spreadsheet from running the cell.


class Header(NamedTuple):
    lines: int  # How many lines come before the first row.
    separator: str
    names: list[str]  # In a table without a header, the columns are named 1, 2 and so on.


def is_json(file: Path) -> bool:
    return ".json" in "".join(file.suffixes[-2:]).lower() or _first_line(file).startswith("{")


def json_rows(file: Path) -> Iterator[Row]:
    """The file has an object on each line, or one list of objects."""
    if _first_line(file).startswith("[") and file.suffix != ".gz":
        for number, item in enumerate(read_json(file), 1):
            yield f"{file}, item {number}", item if isinstance(item, dict) else "expected a JSON object"
        return
    for number, line in read_lines(file):
        try:
            item = json.loads(line)
        except (ValueError, RecursionError) as error:
            item = error
        fault = f" ({item.msg}, at column {item.colno})" if isinstance(item, json.JSONDecodeError) else ""
        yield f"{file}, line {number}", item if isinstance(item, dict) else f"expected a JSON object{fault}"


def find_header(file: Path, reading: Reading) -> Header | None:
    """The first line that names an audio column. Failing that, the table has no header if a row starts with a file."""
    candidates = []
    for number, line in enumerate(islice(raw_lines(file), _TITLE_LINES), 1):
        candidates += [Header(number, mark, _record([line], 0, mark)[0]) for mark in "\t|,;"]
    wide = [each for each in candidates if len(each.names) > 1]
    for header in wide + candidates:  # A line of one cell comes last, since it may be a title such as `Audio`.
        if "audio" in match_columns([name for name in header.names if not name.isdigit()], reading):
            return header
    roots = folders_near(file, reading)
    for number, mark, cells in wide:
        if any(find_file(root, cell) for root in roots for cell in cells[:2] if cell):
            first = next((each for each in wide if each.separator == mark and any(each.names[1:])), None)
            if not first or (first.lines != number and not _FILE_NAME.search(first.names[0])):
                return None  # The table has a header, with names that we do not know.
            return Header(first.lines - 1, mark, [str(place + 1) for place in range(len(cells))])
    return None


def delimited_rows(file: Path, reading: Reading) -> Iterator[Row]:
    if not (header := find_header(file, reading)):
        wanted = reading.columns.get("audio", "for the audio, such as path or file_name")
        raise EspressoError(
            f"{file} has no column {wanted}. It begins {_first_line(file)[:120]!r}.",
            "Give it a header, and the name of the recordings' column as --audio-column.",
        )
    done, mark, names = header
    lines = list(raw_lines(file))
    used = [name for found in match_columns(names, reading).values() for name in found]
    if twice := [name for name in used if names.count(name) > 1]:
        raise EspressoError(f"{file}, line {done}: two columns are named {twice[0]}.", "Rename one.")
    needed = len(names) if names[0] == "1" else max(map(names.index, used)) + 1
    while done < len(lines):
        where = f"{file}, line {done + 1}"
        cells, count = _record(lines, done, mark)
        done += count or 1  # The lines below a bad quote are rows of their own.
        is_too_long = any(cells[len(names) :])
        if not count:
            yield where, "a quote is out of place. Close each quote, and double those inside a cell"
        elif is_too_long or (any(cells) and len(cells) < needed):
            remedy = f"Put quotes around a cell that holds {mark!r}" if is_too_long else "Add what it lacks"
            yield where, f"the row has {len(cells)} cells, and the table {len(names)} columns. {remedy}"
        elif any(cells) and cells != names:
            yield where, {name: _FORMULA_GUARD.sub("", cell) for name, cell in zip(names, cells, strict=False) if name}


def _record(lines: list[str], first: int, mark: str) -> tuple[list[str], int]:
    """The cells of the row that starts at `first`, and how many lines it takes: 0 if its quotes are wrong."""
    rest = (lines[at] for at in range(first, len(lines)))
    reader = csv.reader(rest, delimiter=mark, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        cells = [cell.strip() for cell in next(reader)]
        if not any(_has_open_quote(cell, mark) for cell in cells):
            return cells, reader.line_num
    # Common Voice and LJSpeech, with their tabs and bars, do not escape quotes.
    return [cell.strip() for cell in lines[first].split(mark)], 1 if mark in "\t|" else 0


def _has_open_quote(cell: str, mark: str) -> bool:
    """A quote that was left open swallows tabs or bars, or else the names of the recordings below it."""
    if mark in "\t|":
        return mark in cell
    return "\n" in cell and any(map(AUDIO_NAME.search, re.split(f"[{mark}\n]", cell)))


def _first_line(file: Path) -> str:
    return next((line for _, line in read_lines(file)), "")
