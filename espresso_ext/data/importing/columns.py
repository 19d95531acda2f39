"""Deciding what each column of a table means, and reading its rows as entries."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import Audio
from espresso_ext.data.importing.entries import Entry, Reading, find_file, set_named
from espresso_ext.runtime.errors import EspressoError, some, warn

COLUMNS = {
    "audio": "audio_filepath,audio_path,audio_file,wav_filename,wav_path,file_name,file_path,path,audio,wav,file",
    "text": "normalized_text normalized_transcription,text sentence transcription transcript,words wrd",
    "speaker": "speaker_id,speaker,client_id,spk_id,spk,speaker_name",
    "id": "utterance_id,utt_id,id,utt,key",
    "split": "split,set subset partition",
    "start": "start start_time start_ms offset begin begin_time",
    "end": "end end_time end_ms stop",
    "duration": "duration duration_ms",
}
"""The usual names for each role. Commas separate ranks: a table must not have two names of its highest rank."""
AUDIO_FOLDERS = (".", "clips", "wavs", "wav", "audio", "..")
_TIME_NAME = re.compile(r"(?i)start|begin|o(n|ff)set|stop|finish|(\b|_)(end|(from|to|in|out|[tx]_?m(in|ax)|t\d)(\b|_))")
_TIME_SPAN = re.compile(r"\d+[.:][\d.,:]+ ?(-|-->) ?\d+[.:][\d.,:]+")
Row = tuple[str, dict[str, Any] | str]  # A row's place, and either its cells by column name or its problem.


def match_columns(names: Iterable[str], reading: Reading, by_number: bool = True) -> dict[str, list[str]]:
    """For each role, the columns that its flag names, or else those that have its highest-ranking usual names."""
    ignored, chosen, found = set(map(_plain, reading.ignore_columns)), set(map(_plain, reading.columns.values())), {}
    have = [(_plain(name), name) for name in names if _plain(name) not in ignored and (by_number or not name.isdigit())]
    for role, usual in COLUMNS.items():
        ranks = [set(map(_plain, rank.split())) - chosen for rank in usual.split(",")]
        ranks = [{_plain(reading.columns[role])}] if role in reading.columns else ranks
        found[role] = next(filter(None, ([name for plain, name in have if plain in rank] for rank in ranks)), [])
    return {role: matches for role, matches in found.items() if matches}


def read_table(file: Path, rows: list[Row], reading: Reading) -> Iterator[Entry]:
    rows = [(where, _flat(row) if isinstance(row, dict) else row) for where, row in rows]
    if not (cells := [row for _, row in rows if isinstance(row, dict)]):
        problems = "".join(f" {where}: {row}." for where, row in rows[:1])
        raise EspressoError(f"{file} has no row that can be read.{problems}", "Give a row for each recording.")
    columns = _choose_columns(file, cells, reading)
    names = (_cell(row, columns["audio"]) for row in cells)
    root = reading.find_root(names, [*(file.parent / name for name in AUDIO_FOLDERS), Path()])
    for where, row in rows:
        yield Entry(where, problem=row) if isinstance(row, str) else _entry(where, row, columns, root)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """An inner object gives columns such as `audio.start`. Its `path` is its own value, as in Hugging Face's data."""
    parts = {name: value if isinstance(value, dict) else {"path": value} for name, value in row.items()}
    return {name if key == "path" else f"{name}.{key}": value for name in parts for key, value in parts[name].items()}


def _choose_columns(file: Path, rows: list[dict[str, Any]], reading: Reading) -> dict[str, str]:
    """Each role's column. If a wrong choice could change the text, the times or the splits, the user must choose."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    examples = {name: next(filter(None, (_cell(row, name) for row in rows)), "") for name in names}
    usable = [name for name in names if _plain(name) not in map(_plain, reading.ignore_columns)]
    shown = {name: f"{name} ({example[:40]!r})" for name, example in examples.items()}
    found = match_columns(names, reading)
    if names[:1] == ["1"]:
        found.setdefault("audio", ["1"])
        rest = [name for name in usable if examples[name] and [name] not in found.values()]
        found.setdefault("text", ["3"] if rest == ["2", "3"] and _is_ljspeech(rows) else rest)
    for role in ("audio", *reading.columns):
        if role not in found:
            wanted = reading.columns.get(role, "for the audio")
            raise EspressoError(f"{file} has no column {wanted}. It has {some(names, 20)}.", f"Give --{role}-column.")
    for role, matches in found.items():
        if matches[1:] and len({tuple(_cell(row, name) for row in rows) for name in matches if examples[name]}) > 1:
            problem = f"{file}: the {role} could be in column {' or '.join(map(shown.__getitem__, matches))}."
            raise EspressoError(problem, f"Choose one with --{role}-column, as in --{role}-column {matches[0]}.")
    columns = {role: max(matches, key=lambda name: bool(examples[name])) for role, matches in found.items() if matches}
    unused = [name for name in names if name not in columns.values()]
    has_start, has_end = "start" in columns, "end" in columns or ("start" in columns and "duration" in columns)
    suspects = unused + found.get("duration", []) * (has_end and not has_start)
    numbers = [name for name in suspects if name in usable and re.fullmatch(r"\.?\d[\d.,:]* ?m?s?", examples[name])]
    times = [name for name in numbers if has_start or has_end or _TIME_NAME.search(name)]
    times += [name for name in unused if name in usable and _TIME_SPAN.fullmatch(examples[name])]
    if times and not (has_start and has_end):
        raise EspressoError(
            f"{file}: the start or end of a segment could be in {some(map(shown.__getitem__, times))}.",
            "Name a column for each with --start-column, and --end-column or --duration-column. "
            f"Or give --ignore-columns '{','.join(times)}'.",
        )
    if has_start and not has_end and len({_cell(row, columns["audio"]) for row in rows}) < len(rows):
        warn(f"{file} has starts but no ends, so the segments of one recording overlap: each runs to its end.")
    reading.note("read as", f"the table {file}")
    reading.note("columns", ", ".join(f"{name} for the {role}" for role, name in columns.items()))
    if unused:
        reading.note("ignored", f"the columns {', '.join(unused)}")
    return {role: name for role, name in columns.items() if role != "split" or examples[name]}


def _is_ljspeech(rows: list[dict[str, Any]]) -> bool:
    """Whether column 3 is column 2 with its numbers written out, so that it repeats most of that column's words."""
    words = [[re.findall(r"[^\W\d]+", row[name].lower()) for name in "23"] for row in rows]
    return sum(word in third for second, third in words for word in second) > 0.7 * sum(len(each) for each, _ in words)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())


def _cell(row: dict[str, Any], name: str) -> str:
    return "" if row.get(name) is None else str(row[name]).strip()


def _entry(where: str, row: dict[str, Any], columns: dict[str, str], root: Path) -> Entry:
    cells = {role: _cell(row, name) for role, name in columns.items()}
    if not cells["audio"]:
        return Entry(where, problem="the row names no recording")
    audio = Audio.of_file(cells.get("id", ""), find_file(root, cells["audio"]) or root / cells["audio"])
    entry = Entry(where, audio, cells.get("text"), cells.get("speaker") or None, set_named(cells.get("split", "")))
    times = {role: _seconds(cells[role], columns[role]) for role in ("start", "end", "duration") if cells.get(role)}
    if "start" in times or "end" in times:
        start = times.get("start", math.nan if "start" in cells else 0)
        end = times.get("end", start + times["duration"] if "duration" in times else None)
        if 0 <= start < math.inf and (end is None or start < end < math.inf):
            entry.audio = replace(audio, start=start, end=end)
        else:
            entry.problem = "its times are not a start and a later end. Write them as in 2.25 or 1:02.25"
    elif times.get("duration", -1) >= 0:  # A duration without a start is that of the recording, and is often rounded.
        entry.seconds = times["duration"]
    if "split" in cells and not entry.split:
        entry.problem = f"the split is {cells['split']!r}. Write train, dev or test, or give another --split-column"
    return entry


def _seconds(cell: str, column: str) -> float:
    """A column whose name ends in ms holds milliseconds, in which a comma could mark the thousands."""
    try:
        if re.search(r"(?i)ms\W?$", column):
            return float(cell) / 1000
        return sum(float(part) * 60**place for place, part in enumerate(cell.replace(",", ".").split(":", 2)[::-1]))
    except ValueError:
        return math.nan
