"""A table with a row for each utterance: CSV, TSV or JSON Lines."""

import csv
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import SUFFIXES, Audio
from espresso_ext.data.importing.entries import Entry, Reading, set_named
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import raw_lines, read_json, read_lines

COLUMNS = {
    "audio": "audio_filepath audio_path audio_file wav_filename wav_path file_name file_path path audio wav file",
    "text": "normalized_text normalized_transcription text sentence transcription transcript words wrd",
    "speaker": "speaker_id speaker client_id spk_id spk speaker_name",
    "id": "utterance_id utt_id id utt key",
    "split": "split set subset partition",
    "start": "start start_time offset begin",
    "end": "end end_time stop",
    "duration": "duration",
}
"""The usual names of each, of which the first that a table has is taken. Case, spaces and `_` make no difference."""
UNNAMED = ["_path_", "_text_", "_normalized_text_"]
"""The columns of a table that has no header."""
_SEPARATORS = "\t,;|"
_TITLE_LINES = 30
_AUDIO_FOLDERS = (".", "clips", "wavs", "wav", "audio", "..")

Row = tuple[str, dict[str, Any] | str]
"""Where it is, and its cells by their columns' names, or what is wrong with it."""


def read_rows(file: Path, rows: Iterable[Row], reading: Reading) -> Iterator[Entry]:
    rows = list(rows)
    cells = [row for _, row in rows if isinstance(row, dict)]
    if not cells:
        raise EspressoError(
            f"{file} has no row that can be read." + "".join(f" {where}: {row}." for where, row in rows[:1]),
            "Give a row for each recording.",
        )
    names = list(dict.fromkeys(name for row in cells for name in row))
    columns = _columns(names, reading)
    for role in ("audio", *reading.columns):
        if role not in columns:
            raise _no_column(file, role, reading, f"It has {some(names, 20)}.")
    if "text" not in columns and (others := [name for name in names if name not in columns.values()]):
        reading.warnings.append(f"{file} has no transcripts, unless in {some(others)}: name one with --text-column.")
    reading.notes.append("columns: " + ", ".join(f"{name.strip('_')} for the {role}" for role, name in columns.items()))
    folder = _audio_folder(file, (_cell(row, columns["audio"]) for row in cells), reading)
    for where, row in rows:
        if isinstance(row, str):
            yield Entry(where, problem=row)
        else:
            yield _entry(where, {role: _cell(row, name) for role, name in columns.items()}, folder)


def has_audio(names: list[str], reading: Reading) -> bool:
    return "audio" in _columns(names, reading)


def json_rows(file: Path) -> Iterator[Row]:
    """An object on each line, or one list of them."""
    if next(read_lines(file), (0, ""))[1].startswith("[") and file.suffix != ".gz":
        for number, item in enumerate(read_json(file), 1):
            yield f"{file}, item {number}", item if isinstance(item, dict) else "this is no JSON object"
        return
    for number, line in read_lines(file):
        try:
            item = json.loads(line)
        except (ValueError, RecursionError) as error:
            item = error
        fault = f" ({item.msg}, at column {item.colno})" if isinstance(item, json.JSONDecodeError) else ""
        yield f"{file}, line {number}", item if isinstance(item, dict) else f"this is no JSON object{fault}"


def find_header(file: Path, reading: Reading) -> tuple[int, str, list[str]] | None:
    """The number of the line before the first row, the separator, and the columns' names.

    A table without a header has a recording and its text or, as LJSpeech has, two texts with bars between.
    """
    top = list(islice(read_lines(file), _TITLE_LINES))
    raw = list(islice(raw_lines(file), top[-1][0])) if top else []
    candidates = [(n, mark, _split(raw[n - 1], mark)) for n, _ in top for mark in _SEPARATORS]
    headers = [each for each in candidates if has_audio(each[2], reading)]
    for number, mark, cells in candidates:
        # A title such as `Audio` is no header if a wider one follows.
        if (number, mark, cells) in headers and (len(cells) > 1 or all(len(each[2]) == 1 for each in headers)):
            return number, mark, cells
        is_row = len(cells) == 2 or (len(cells) == 3 and mark == "|")
        if is_row and not headers and not reading.columns and _find_folder(file, [cells[0]], reading):
            first, (name, *_) = next((n, each) for n, separator, each in candidates if separator == mark and each[1:])
            if first < number and not re.search(r"\d|\.\w", name):  # No missing file, but a header that we do not know.
                return None
            return first - 1, mark, UNNAMED[: len(cells)]
    return None


def delimited_rows(file: Path, reading: Reading) -> Iterator[Row]:
    if not (header := find_header(file, reading)):
        raise _no_column(file, "audio", reading, f"It begins {next(read_lines(file), (0, ''))[1][:120]!r}.")
    before, mark, names = header
    used = _columns(names, reading).values()
    if twice := [name for name in used if names.count(name) > 1]:
        raise EspressoError(f"{file}, line {before}: two columns are named {twice[0]}.", "Rename one.")
    last = max(map(names.index, used))
    for number, cells in _records(islice(raw_lines(file), before, None), mark):
        where = f"{file}, line {before + number}"
        if isinstance(cells, str):
            yield where, f"{cells}. Close each quote, and double those inside a cell"
        elif any(cells[len(names) :]) or (any(cells) and len(cells) <= last):
            remedy = f"Put quotes around a cell that holds {mark!r}" if cells[len(names) :] else "Add what it lacks"
            yield where, f"the row has {len(cells)} cells, and the table {len(names)} columns. {remedy}"
        elif any(cells) and cells != names:
            yield where, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _records(lines: Iterable[str], mark: str) -> Iterator[tuple[int, list[str] | str]]:
    if mark in "\t|":
        yield from ((number, _split(line, mark)) for number, line in enumerate(lines, 1))
        return
    lines, done = list(lines), 0
    while done < len(lines):
        reader = csv.reader(
            (lines[at] for at in range(done, len(lines))), delimiter=mark, skipinitialspace=True, strict=True
        )
        found: list[str] | str
        try:
            found = [cell.strip() for cell in next(reader)]
            if any(
                Path(word).suffix.lower() in SUFFIXES for c in found if "\n" in c for word in re.split(f"[{mark}\n]", c)
            ):
                found = "a quoted cell runs over the rows below"
        except csv.Error as error:
            found = str(error)
        yield done + 1, found
        done += 1 if isinstance(found, str) else reader.line_num  # The lines below a bad quote are rows of their own.


def _split(line: str, mark: str) -> list[str]:
    """Common Voice and LJSpeech leave quotes as they stand, and a spreadsheet wraps the cells that hold any."""
    if mark not in "\t|":
        return [
            cell.strip()
            for cell in next(csv.reader([line[:100_000].replace("\0", "")], delimiter=mark, skipinitialspace=True))
        ]
    cells = (cell.strip() for cell in line.split(mark))
    return [cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell for cell in cells]


def _columns(names: list[str], reading: Reading) -> dict[str, str]:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())

    have, columns = {plain(name): name for name in reversed(names)}, {}
    for role, usual in COLUMNS.items():
        wanted = [reading.columns[role]] if role in reading.columns else usual.split()
        if name := next((have[plain(each)] for each in wanted if plain(each) in have), None):
            columns[role] = name
    return columns


def _no_column(file: Path, role: str, reading: Reading, found: str) -> EspressoError:
    wanted = reading.columns.get(role) or f"for the {role}, such as path or file_name"
    return EspressoError(f"{file} has no column {wanted}. {found}", f"Give a header, and its name as --{role}-column.")


def _cell(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    value = value.get("path") if isinstance(value, dict) else value  # Hugging Face's audio column.
    return "" if value is None else str(value).strip()


def _entry(where: str, cells: dict[str, str], folder: Path) -> Entry:
    if not cells["audio"]:
        return Entry(where, problem="the row names no recording")
    file = _find_file(folder, cells["audio"]) or folder / cells["audio"]
    audio = Audio.of_file(cells.get("id", ""), file.absolute())
    entry = Entry(where, audio, cells.get("text"), cells.get("speaker") or None, set_named(cells.get("split", "")))
    if cells.get("split") and not entry.split:
        entry.problem = f"the split is {cells['split']!r}. Write train, dev or test, or give another --split-column"
    if cells.get("start") or cells.get("end"):  # A duration alone is only the recording's, and is often rounded.
        try:
            times = {
                name: float(cells[name].replace(",", ".")) for name in ("start", "end", "duration") if cells.get(name)
            }
            start = times["start"] if "start" in cells else 0
            end = times.get("end", start + times["duration"] if "duration" in times else None)
        except (KeyError, ValueError):
            start, end = -1, None
        if 0 <= start < math.inf and (end is None or start < end < math.inf):
            entry.audio = replace(audio, start=start, end=end)
        else:
            entry.problem = "its times are no start and later end. Give seconds, as in 0.5 and 2.25"
    elif re.fullmatch(r"\d+(\.\d*)?", cells.get("duration", "")):
        entry.seconds = float(cells["duration"])
    return entry


def _audio_folder(file: Path, names: Iterable[str], reading: Reading) -> Path:
    return _find_folder(file, list(islice(names, 200)), reading) or reading.audio_dir or file.parent


def _find_folder(file: Path, names: list[str], reading: Reading) -> Path | None:
    """The one that has most of these recordings. All of a table's paths start from the same one."""
    folders = [reading.audio_dir] if reading.audio_dir else [*(file.parent / name for name in _AUDIO_FOLDERS), Path()]
    counts = {folder: sum(bool(_find_file(folder, name)) for name in names if name) for folder in folders}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _find_file(folder: Path, name: str) -> Path | None:
    """As it is written, with Windows' slashes, in the Unicode form of another system, or without its suffix."""
    slashed = name.replace("\\", "/")
    spellings = [name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    spellings += [slashed + suffix for suffix in (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")]
    return next((folder / each for each in spellings if os.path.isfile(folder / each)), None)  # noqa: PTH113 (never raises)
