"""Deciding what each column of a table means, and reading its rows as entries."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import Audio
from espresso_ext.importing.cells import Nested, flat_cells, unescape
from espresso_ext.importing.entries import Entry, Reading, find_file, set_named
from espresso_ext.runtime.errors import EspressoError, some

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
"""The usual names for each role, best first. A comma comes before a worse name, and a space before an equal one."""
_TIME_WORDS = r"from|to|in|out|[tx]_?min|[tx]_?max|t\d"  # These suggest a time only as whole words of a name.
_TIME_NAME = re.compile(rf"(?i)start|begin|onset|offset|stop|finish|(\b|_)end|(\b|_)({_TIME_WORDS})(\b|_)")
_TIME = re.compile(r"\.?\d[\d.,:]* ?m?s?")  # Such as 2.25, 1:02,25 or 250 ms.
_TIME_SPAN = re.compile(r"\d+[.:][\d.,:]+ ?(-|-->) ?\d+[.:][\d.,:]+")  # Such as 0:01.5-0:02.5.
_WORD = re.compile(r"[^\W\d]+")
_PHRASE = re.compile(r"[^\W\d]\S? [^\W\d]\S* [^\W\d]")  # Three words, since a person's name has two.
Row = tuple[str, dict[str, Any] | str]  # A row's place, and either its cells by column name or its problem.


def match_columns(names: Iterable[str], reading: Reading) -> dict[str, list[str]]:
    """For each role, the columns that its flag names, or else those that have the best of its usual names."""
    usable = _without(names, reading.ignore_columns)
    unclaimed, found = _without(usable, reading.columns.values()), {}
    for role, usual in COLUMNS.items():
        ranks = [_among(unclaimed, rank.split()) for rank in usual.split(",")]
        matches = _among(usable, [reading.columns[role]]) if role in reading.columns else next(filter(None, ranks), [])
        if matches:
            found[role] = matches
    return found


def read_table(file: Path, rows: list[Row], reading: Reading) -> Iterator[Entry]:
    rows = [(where, row if isinstance(row, str) else flat_cells(row)) for where, row in rows]
    readable = [row for _, row in rows if isinstance(row, dict)]
    if not readable:
        problems = "".join(f" {where}: {row}." for where, row in rows[:1])
        raise EspressoError(f"{file} has no row that can be read.{problems}", "Give a row for each recording.")
    names = dict.fromkeys(name for row in readable for name in row)
    table = {name: [row.get(name, "") for row in readable] for name in names}
    columns = _choose_columns(file, table, reading)
    _check_times(file, table, columns, reading)
    _check_text(file, table, columns, reading)
    reading.note("read as", f"the table {file}")
    note_columns(reading, columns, [name for name in table if name not in columns.values()])
    if "split" in columns and not any(table[columns["split"]]):
        del columns["split"]
    root = reading.find_root(table[columns["audio"]], folders_near(file, reading))
    segments = Segments()
    for where, row in rows:
        entry = Entry(where, problem=row) if isinstance(row, str) else _entry(where, row, columns, root)
        segments.check(entry, columns)
        yield entry


class Segments:
    """Refuses rows that share a recording but lack an end or a start, so that one would hold the others' speech."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[float, Entry | None]] = {}  # Each recording's latest start, and its unended row.

    def check(self, entry: Entry, columns: dict[str, str]) -> None:
        if entry.problem or not (audio := entry.audio) or not ("start" in columns or "end" in columns):
            return
        if "start" not in columns and audio.source in self._seen:
            raise EspressoError(
                f"{entry.where}: {audio.source} has several rows, with ends but no starts.",
                "Add a column `start`, or name it with --start-column.",
            )
        latest, unended = self._seen.get(audio.source, (0.0, None))
        if audio.end is None and not (unended and unended.audio and unended.audio.start < audio.start):
            unended = entry
        self._seen[audio.source] = (latest := max(latest, audio.start)), unended
        if unended and unended.audio and unended.audio.start < latest:
            raise EspressoError(
                f"{unended.where} has a start but no end, and another row of {audio.source} starts later.",
                "Give each row an `end` or a `duration`, or name that column with --end-column or --duration-column.",
            )


def note_columns(reading: Reading, columns: dict[str, str], unused: list[str]) -> None:
    reading.note("columns", ", ".join(f"{name} for the {role}" for role, name in columns.items()))
    if unused:
        reading.note("ignored", f"the columns {', '.join(unused)}")


def missing_column(file: Path, role: str, names: Iterable[str], reading: Reading) -> EspressoError:
    wanted = reading.columns.get(role, "for the audio")
    return EspressoError(f"{file} has no column {wanted}. It has {some(names, 20)}.", f"Give --{role}-column.")


def folders_near(file: Path, reading: Reading) -> list[Path]:
    """The folders where a table's relative paths may start."""
    if reading.audio_dir:
        return [reading.audio_dir]
    return [*(file.parent / name for name in (".", "clips", "wavs", "wav", "audio", "..")), Path()]


def _choose_columns(file: Path, table: dict[str, list[str]], reading: Reading) -> dict[str, str]:
    """Each role's column. If columns that differ have an equal claim to a role, the user must choose."""
    found = match_columns(table, reading)
    has_header = list(table)[:1] != ["1"]
    if not has_header and all(role in found for role in reading.columns):
        found.setdefault("audio", ["1"])
        taken = [*reading.ignore_columns, *(matches[0] for matches in found.values())]
        if rest := [name for name in _without(table, taken) if any(table[name])]:
            found.setdefault("text", ["3"] if rest == ["2", "3"] and _is_ljspeech(table["2"], table["3"]) else rest)
    for role in (*reading.columns, "audio"):
        if role not in found:
            raise missing_column(file, role, table, reading)
    columns = {}
    for role, matches in found.items():
        if role == "text" and reading.no_text:
            continue
        filled = [name for name in matches if any(table[name])] or matches
        columns[role] = filled[0]
        if any(table[name] != table[filled[0]] for name in filled):
            problem = f"{file}: the {role} could be in column {' or '.join(_shown(table, name) for name in filled)}."
            raise EspressoError(problem, f"Choose one with --{role}-column, as in --{role}-column {filled[0]}.")
    return columns


def _check_times(file: Path, table: dict[str, list[str]], columns: dict[str, str], reading: Reading) -> None:
    """Unless the table has both ends of its segments, the user must say what a column that looks like times is."""
    if "start" in columns and ("end" in columns or "duration" in columns):
        return
    has_one_end, suspects = "start" in columns or "end" in columns, []
    used = [name for role, name in columns.items() if not (role == "duration" and has_one_end)]
    for name in _without(table, [*used, *reading.ignore_columns]):
        example = _example(table[name])
        if _TIME_SPAN.fullmatch(example) or (_TIME.fullmatch(example) and (has_one_end or _TIME_NAME.search(name))):
            suspects.append(name)
    if suspects:
        raise EspressoError(
            f"{file}: the start or end of a segment could be in {some(_shown(table, name) for name in suspects)}.",
            "Name a column for each with --start-column, and --end-column or --duration-column. "
            f"Or give --ignore-columns '{','.join(suspects)}'.",
        )


def _check_text(file: Path, table: dict[str, list[str]], columns: dict[str, str], reading: Reading) -> None:
    """If no column has a usual name for the text, the user must say what a column of sentences is."""
    if "text" in columns or reading.no_text:
        return
    for name in _without(table, [*columns.values(), *reading.ignore_columns]):
        sentences = [cell for cell in table[name] if _PHRASE.search(cell) and not isinstance(cell, Nested)]
        if 2 * len(sentences) > len(table[name]):
            raise EspressoError(
                f"{file}: the text could be in column {_shown(table, name)}.",
                f"If it is, give --text-column '{name}'. If there are no transcripts, give --no-text.",
            )


def _is_ljspeech(second: list[str], third: list[str]) -> bool:
    """Whether column 3 is column 2 with its numbers written out, so that it repeats most of that column's words."""
    repeated = []
    for written, spoken in zip(second, third, strict=True):
        spoken_words = _WORD.findall(spoken.lower())
        repeated += [word in spoken_words for word in _WORD.findall(written.lower())]
    return repeated.count(True) > 0.7 * len(repeated)


def _among(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    plain = set(map(_plain, wanted))
    return [name for name in names if _plain(name) in plain]


def _without(names: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    plain = set(map(_plain, unwanted))
    return [name for name in names if _plain(name) not in plain]


@lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())


def _example(cells: list[str]) -> str:
    return next(filter(None, cells), "")


def _shown(table: dict[str, list[str]], name: str) -> str:
    return f"{name} ({_example(table[name])[:40]!r})"


def _entry(where: str, row: dict[str, str], columns: dict[str, str], root: Path) -> Entry:
    if not (name := row.get(columns["audio"])):
        return Entry(where, problem="the row names no recording")
    entry = entry_of_row(where, row, columns, Audio.of_file("", find_file(root, name) or root / name))
    if "split" in columns and not (entry.split or entry.problem):
        entry.problem = unknown_split(row.get(columns["split"], ""))
    return entry


def unknown_split(cell: str) -> str:
    return f"the split is {cell!r}. Write train, dev or test, or give another --split-column"


def entry_of_row(where: str, row: dict[str, str], columns: dict[str, str], recording: Audio) -> Entry:
    """The entry for a row whose recording has been found. `columns` names each role's column."""
    cells = {role: row.get(name, "") for role, name in columns.items()}
    for role, cell in cells.items():
        if isinstance(cell, Nested):
            remedy = f"Give another --{role}-column, or --ignore-columns {columns[role]}"
            return Entry(where, problem=f"the column {columns[role]} holds {cell}, and cannot be the {role}. {remedy}")
    audio, text = replace(recording, utterance=cells.get("id", "")), cells.get("text")
    entry = Entry(
        where, audio, text and unescape(text), cells.get("speaker") or None, set_named(cells.get("split", ""))
    )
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
    return entry


def _seconds(cell: str, column: str) -> float:
    """A column whose name ends in ms holds milliseconds, in which a comma could mark the thousands."""
    try:
        if re.search(r"(?i)ms\W?$", column):
            return float(cell) / 1000
        # Hours and minutes may come before the seconds.
        parts = unicodedata.normalize("NFKC", cell).replace(",", ".").split(":", 2)
        return sum(float(part) * 60**place for place, part in enumerate(reversed(parts)))
    except ValueError:
        return math.nan
