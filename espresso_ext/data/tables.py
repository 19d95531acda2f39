"""Kaldi's text tables: one record a line, keyed by its first field."""

from collections.abc import Mapping
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import is_unprintable, read_lines, write_lines


def read_table(path: Path, layout: str) -> dict[str, str]:
    """Read a table as a dict, sorted as Kaldi sorts. `layout` names the fields, for checks and messages.

    A last field like `words...` takes the rest of the line, and `[words...]` may be empty too.
    """
    names = layout.split()
    fewest = len(names) - names[-1].startswith("[")
    table: dict[str, str] = {}
    with_columns: dict[int, str] = {}
    for number, line in read_lines(path):
        fields = line.split()
        if len(fields) < fewest or (len(fields) > len(names) and "..." not in layout):
            raise EspressoError(
                f"{path}, line {number}: {line[:80]!r} has {len(fields)} field{'s' if len(fields) > 1 else ''}.",
                f"Write `{layout}`, with spaces or tabs between the fields.",
            )
        if is_unprintable(named := fields[0] if "..." in layout else " ".join(fields)):
            raise EspressoError(
                f"{path}, line {number}: {named[:80]!r} has an unprintable character.",
                "Remove it, and save the file as UTF-8.",
            )
        if fields[0] in table:
            raise EspressoError(f"{path}, line {number}: {fields[0]} is there twice.", "Keep one line for each key.")
        table[fields[0]] = line[len(fields[0]) :].strip()
        if "words..." in layout and line[len(fields[0]) :].startswith("\t") and "\t" in table[fields[0]]:
            with_columns[number] = line
    # Tabs may part the words too, but then no spaces do.
    if with_columns and any(" " in words for words in table.values()):
        number, line = next(iter(with_columns.items()))
        raise EspressoError(
            f"{path}, line {number}: {line[:80]!r} has more than two columns.",
            "Keep only the key and the words, and put spaces between the words.",
        )
    # Code point order is the byte order of UTF-8, which is Kaldi's order.
    return dict(sorted(table.items()))


def write_table(path: Path, table: Mapping[str, object]) -> None:
    write_lines(path, (f"{key} {table[key]}".rstrip() for key in sorted(table)))
