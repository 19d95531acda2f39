"""Cutting a CSV, TSV or JSON Lines file into rows of named cells."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.importing.columns import AUDIO_FOLDERS, Row, match_columns
from espresso_ext.data.importing.entries import AUDIO_NAME, Reading, find_file
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import raw_lines, read_json, read_lines

_TITLE_LINES = 50


class Header(NamedTuple):
    lines: int  # How many lines come before the first row.
    separator: str
    names: list[str]  # In a table without a header, the columns are named 1, 2 and so on.


def is_json(file: Path) -> bool:
    return ".json" in "".join(file.suffixes[-2:]).lower() or next(read_lines(file), (0, ""))[1].startswith("{")


def json_rows(file: Path) -> Iterator[Row]:
    """The file has an object on each line, or one list of objects."""
    if next(read_lines(file), (0, ""))[1].startswith("[") and file.suffix != ".gz":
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
    top = list(islice(raw_lines(file), _TITLE_LINES))
    cuts = [Header(n + 1, mark, _record(top[n : n + 1], 0, mark)[0]) for n in range(len(top)) for mark in "\t|,;"]
    if named := [each for each in cuts if match_columns(each.names, reading, by_number=False).get("audio")]:
        return next((each for each in named if each.names[1:]), named[0])  # A title such as `Audio` is no header.
    roots = [reading.audio_dir] if reading.audio_dir else [*(file.parent / name for name in AUDIO_FOLDERS), Path()]
    for number, mark, cells in cuts:
        if cells[1:] and any(find_file(root, cell) for root in roots for cell in cells[:2] if cell):
            first = next(each for each in cuts if each.separator == mark and any(each.names[1:]))
            if first.lines == number or re.search(r"\d|\.\w", first.names[0]):  # Else it is a header of unknown names.
                return Header(first.lines - 1, mark, [str(place + 1) for place in range(len(cells))])
            break
    return None


def delimited_rows(file: Path, reading: Reading) -> Iterator[Row]:
    if not (header := find_header(file, reading)):
        wanted = reading.columns.get("audio", "for the audio, such as path or file_name")
        raise EspressoError(
            f"{file} has no column {wanted}. It begins {next(read_lines(file), (0, ''))[1][:120]!r}.",
            "Give it a header, and the name of the recordings' column as --audio-column.",
        )
    (done, mark, names), lines = header, list(raw_lines(file))
    used = [name for found in match_columns(names, reading).values() for name in found]
    if twice := [name for name in used if names.count(name) > 1]:
        raise EspressoError(f"{file}, line {done}: two columns are named {twice[0]}.", "Rename one.")
    needed = len(names) if names[0] == "1" else max(map(names.index, used)) + 1
    while done < len(lines):
        where, (cells, count) = f"{file}, line {done + 1}", _record(lines, done, mark)
        done += count or 1  # The lines below a bad quote are rows of their own.
        if not count:
            yield where, "a quote is out of place. Close each quote, and double those inside a cell"
        elif any(cells[len(names) :]) or (any(cells) and len(cells) < needed):
            remedy = f"Put quotes around a cell that holds {mark!r}" if cells[len(names) :] else "Add what it lacks"
            yield where, f"the row has {len(cells)} cells, and the table {len(names)} columns. {remedy}"
        elif any(cells) and cells != names:
            # An apostrophe keeps a spreadsheet from taking the rest of a cell for a formula.
            cells = [re.sub(r"^'(?='*[=+\-@\t\r])", "", cell) for cell in cells]
            yield where, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _record(lines: list[str], first: int, mark: str) -> tuple[list[str], int]:
    """The cells of the row that starts at `first`, and how many lines it takes: 0 if its quotes are wrong."""
    rest = (lines[at] for at in range(first, len(lines)))
    reader = csv.reader(rest, delimiter=mark, skipinitialspace=True, strict=True)
    try:
        cells = [cell.strip() for cell in next(reader)]
        # A quote that was left open swallows separators, and the names of the recordings below it.
        swallowed = [word for cell in cells if "\n" in cell for word in re.split(f"[{mark}\n]", cell)]
        if not (any(mark in cell for cell in cells) if mark in "\t|" else any(map(AUDIO_NAME.search, swallowed))):
            return cells, reader.line_num
    except csv.Error:
        pass
    # Common Voice and LJSpeech, with their tabs and bars, do not escape quotes.
    return [cell.strip() for cell in lines[first].split(mark)], int(mark in "\t|")
