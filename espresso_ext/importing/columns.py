"""Deciding what each column of a table means, and reading its rows as entries."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from espresso_ext.data.audio import Audio
from espresso_ext.importing.cells import Cells, Nested, flat_cells, unescape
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
Table = dict[str, list[str]]  # The cells of each column.
Row = tuple[str, Cells | str]  # A row's place, and either its cells by column name or its problem.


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
    found = match_columns(table, reading)
    if list(table)[:1] == ["1"] and all(role in found for role in reading.columns):  # It has no header.
        found.setdefault("audio", ["1"])
        taken = [*reading.ignore_columns, *(matches[0] for matches in found.values())]
        if rest := [name for name in _without(table, taken) if any(table[name])]:
            found.setdefault("text", ["3"] if rest == ["2", "3"] and _is_ljspeech(table["2"], table["3"]) else rest)
    require_columns(file, table, found, reading)
    columns = choose_columns(file, table, found, reading)
    _check_times(file, table, columns, reading)
    _check_text(file, table, columns, reading)
    reading.note("read as", f"the table {file}")
    reading.note_columns(columns, table)
    if "split" in columns and not any(table[columns["split"]]):
        del columns["split"]
    reader = RowReader([reading.find_root(table[columns["audio"]], folders_near(file, reading))])
    for where, row in rows:
        yield Entry(where, problem=row) if isinstance(row, str) else reader.entry(where, row, columns)


class RowReader:
    """Makes entries of the rows of one table or shard, whose paths start from one of `roots`."""

    def __init__(self, roots: list[Path]) -> None:
        self._roots = roots
        self._latest: dict[str, float] = {}  # Each recording's latest start.
        self._unended: dict[str, tuple[float, str]] = {}  # The start and the place of its first row that has no end.

    def entry(self, where: str, row: dict[str, str], columns: dict[str, str], clip: Audio | None = None) -> Entry:
        """`columns` names each role's column. Without a `clip`, the audio is the file that the row names."""
        cells = {role: row.get(name, "") for role, name in columns.items()}
        for role, cell in cells.items():
            if isinstance(cell, Nested):
                problem = f"the column {columns[role]} holds {cell}, and cannot be the {role}"
                return Entry(where, problem=f"{problem}. Give another --{role}-column, or --ignore-columns")
        if not (clip or cells["audio"]):
            return Entry(where, problem="its audio is empty")
        audio = replace(clip or self._file(cells["audio"]), utterance=cells.get("id", ""))
        text, split = cells.get("text"), cells.get("split")
        entry = Entry(where, audio, text and unescape(text), cells.get("speaker") or None)
        entry.split = set_named(split or "") or split  # Only the importer refuses other names.
        times = {role: _seconds(cells[role], columns[role]) for role in ("start", "end", "duration") if cells.get(role)}
        if "start" in times or "end" in times:
            start = times.get("start", math.nan if "start" in cells else 0)
            end = times.get("end", start + times["duration"] if "duration" in times else None)
            if not (0 <= start < math.inf and (end is None or start < end < math.inf)):
                return replace(entry, problem="its times are not a start and a later end. Write 2.25 or 1:02.25")
            entry.audio = audio = replace(audio, start=start, end=end)
        elif times.get("duration", -1) >= 0:  # Without a start, it is that of the recording, and is often rounded.
            entry.seconds = times["duration"]
        if not clip and ("start" in columns or "end" in columns):
            self._check_segment(where, audio, "start" in columns)
        return entry

    def _file(self, name: str) -> Audio:
        file = next(filter(None, (find_file(root, name) for root in self._roots)), self._roots[0] / name)
        return Audio.of_file("", file.absolute())

    def _check_segment(self, where: str, audio: Audio, has_starts: bool) -> None:
        """Refuse rows that share a recording but lack an end or a start, so that one would hold the others' speech."""
        source = audio.source
        if not has_starts and source in self._latest:
            raise EspressoError(
                f"{where}: {source} has several rows, with ends but no starts.",
                "Add a column `start`, or name it with --start-column.",
            )
        self._latest[source] = max(self._latest.get(source, 0), audio.start)
        start, place = self._unended.get(source, (math.inf, ""))
        if audio.end is None and audio.start < start:
            self._unended[source] = start, place = audio.start, where
        if start < self._latest[source]:
            raise EspressoError(
                f"{place} has a start but no end, and another row of {source} starts later.",
                "Give each row an `end` or a `duration`, or name that column with --end-column or --duration-column.",
            )


def require_columns(file: Path, names: Iterable[str], roles: Collection[str], reading: Reading) -> None:
    """Refuse a file whose columns, which have these `roles`, lack the audio or one that a flag names."""
    for role in (*reading.columns, "audio"):
        if role not in roles:
            wanted = reading.columns.get(role, "for the audio")
            raise EspressoError(f"{file} has no column {wanted}. It has {some(names, 20)}.", f"Give --{role}-column.")


def folders_near(file: Path, reading: Reading) -> list[Path]:
    """The folders where a table's relative paths may start."""
    if reading.audio_dir:
        return [reading.audio_dir]
    return [*(file.parent / name for name in (".", "clips", "wavs", "wav", "audio", "..")), Path()]


def choose_columns(where: object, table: Table, found: dict[str, list[str]], reading: Reading) -> dict[str, str]:
    """Each role's column, among those `found`. If columns that differ have an equal claim, the user must choose."""
    columns = {}
    for role, matches in found.items():
        if role == "text" and reading.no_text:
            continue
        filled = [name for name in matches if any(table[name])] or matches
        columns[role] = filled[0]
        if any(table[name] != table[filled[0]] for name in filled):
            problem = f"{where}: the {role} could be in column {' or '.join(_shown(table, name) for name in filled)}."
            raise EspressoError(problem, f"Choose one with --{role}-column, as in --{role}-column {filled[0]}.")
    return columns


def _check_times(file: Path, table: Table, columns: dict[str, str], reading: Reading) -> None:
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


def _check_text(file: Path, table: Table, columns: dict[str, str], reading: Reading) -> None:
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


def _shown(table: Table, name: str) -> str:
    return f"{name} ({_example(table[name])[:40]!r})"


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
