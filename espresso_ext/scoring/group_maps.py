"""Reading a map such as spk2age, as Kaldi, a spreadsheet or a person writes it."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.datadir import DataDir, keyed_by
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines

_TWO_COLUMNS = "Keep only the key and its group. If a group has several words, put a tab between the key and it."


class _Row(NamedTuple):
    number: int
    key: str
    cells: list[str]
    """The other columns that are not empty."""
    is_spaced: bool
    """Whether only a space parts the key from the rest, whose words may then be columns too."""


def read_groups(file: Path, data: DataDir) -> dict[str, str]:
    """The group of each utterance that the file covers. A line with no known key, such as a header, is skipped.

    The keys show which column they are in and, if the file's name does not, what they are the keys of.
    """
    lines = list(read_lines(file))
    keys = {
        "utterance": {key: key for key in data.audio},
        "speaker": data.speakers_if_any(),
        "recording": data.recording_of,
    }
    kinds = [keyed_by(file.name)] if re.match("(utt|spk|reco)2", file.name) else list(keys)
    readings = []
    for end in (0, -1):
        for kind in kinds:
            known = set(keys[kind].values())
            rows = [row for number, line in lines if (row := _row(number, line, known, end))]
            listed = {row.key for row in rows}
            readings.append((sum(own in listed for own in keys[kind].values()), kind, rows))
    _, kind, rows = max(readings, key=lambda reading: reading[0])
    table = _table(rows, file, is_kaldi=file.parent.samefile(data.path))
    return {key: table[own] for key, own in keys[kind].items() if own in table}


def _row(number: int, line: str, keys: Collection[str], end: int) -> _Row | None:
    """The line's columns, by the first separator that leaves one of the keys at this end of it."""
    line = re.sub(r"\s+# .*", "", line[: csv.field_size_limit()])
    for separator in filter(line.__contains__, "\t;,|"):
        [cells] = csv.reader([line], delimiter=separator, skipinitialspace=True)
        cells = [" ".join(cell.split()) for cell in cells if cell.strip()]
        if cells and cells[end] in keys:
            return _Row(number, cells.pop(end), cells, is_spaced=False)
    fields = line.rsplit(maxsplit=1) if end else line.split(maxsplit=1)
    if (key := fields.pop(end)) not in keys:
        return None
    cells = [" ".join(cell.split()).strip('"') for rest in fields for cell in re.split(r"\s*\t\s*| {2,}", rest)]
    return _Row(number, key, cells, is_spaced=not any(re.fullmatch(r'"[^"]*"', rest) for rest in fields))


def _table(rows: list[_Row], file: Path, is_kaldi: bool) -> dict[str, str]:
    table: dict[str, str] = {}
    for row in rows:
        where = f"{file}, line {row.number}"
        if len(row.cells) > 1:
            raise EspressoError(f"{where}: {row.key} has several columns: {', '.join(row.cells)[:80]}.", _TWO_COLUMNS)
        if row.cells and _plain(table.setdefault(row.key, row.cells[0])) != _plain(row.cells[0]):
            raise EspressoError(f"{where}: {row.key} already has the group {table[row.key]}.", "Keep one line for it.")
    by_first_word = defaultdict(set)
    for words in filter(None, (_plain(group).split() for group in table.values())):
        by_first_word[words[0]].add(" ".join(words))
    for row in rows:
        if row.is_spaced and row.cells and len(words := _plain(row.cells[0]).split()) > 1:
            alike = by_first_word[words[0]]
            # The importer writes a corpus's own values, which often start alike, into the data dir.
            has_columns = not is_kaldi and len(by_first_word) > 1 and (len(alike) > 1 or words[-1].isdecimal())
            if words[0] in alike or has_columns:
                problem = f"{row.cells[0][:80]!r} may be one group, or a group and another column"
                raise EspressoError(f"{file}, line {row.number}: {problem}.", _TWO_COLUMNS)
    return table


def commonest_spellings(groups: Iterable[str]) -> dict[str, str]:
    """Groups that differ only in letter case or a final full stop are one, which takes the commonest spelling."""
    ranked = [group for group, _ in Counter(groups).most_common()]
    names = {_plain(group): group for group in reversed(ranked)}
    return {group: names[_plain(group)] for group in ranked}


def _plain(group: str) -> str:
    return unicodedata.normalize("NFKC", group).casefold().rstrip(".,;")
