"""Tokens as a dataset, with a row for each utterance: JSON Lines or Parquet. docs/formats.md lists the columns."""

import json
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.runtime.errors import EspressoError, reading, some
from espresso_ext.runtime.files import check_version, read_lines, write_lines
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.base import MAX_CODES, ForeignStore
from espresso_ext.stores.layouts.notes import read_token_note, token_facts, write_token_note

VERSION = 1
Row = dict[str, Any]
_METADATA_KEY = b"espresso_ext"
_LHOTSE_KEYS = ("type", "supervisions", "recording_id", "sources")
_GROUP_CODES, _GROUP_ROWS, _BATCH_ROWS = 1 << 20, 10_000, 64
_MAX_FRAMES = 1 << 26
"""The most frames that an utterance's durations may add up to: two weeks at 50 Hz."""


def as_json(value: object) -> object:
    """What JSON holds for a value that it has no type for. Bytes, such as those of an image, are not kept."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return None if isinstance(value, bytes) else str(value)


def write_jsonl(file: Path, rows: Iterable[Row], tokens: Store) -> None:
    write_lines(file, (json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=as_json) for row in rows))
    write_token_note(_note_of(file), file, tokens)


def write_parquet(file: Path, rows: Iterable[Row], tokens: Store, details: Mapping[str, Mapping[str, Any]]) -> None:
    """Only one row group is in memory at a time. `details` has the other columns' values, which decide their types."""
    import pyarrow as pa
    from pyarrow import parquet

    types = {"id": pa.string(), "duration": pa.float64()}
    for name in details.keys() - types.keys():
        with suppress(pa.ArrowException, OverflowError):  # Parquet has no type for mixed values, or for {}.
            found = pa.array(list(details[name].values())).type
            parquet.write_table(pa.table({name: pa.array([], found)}), pa.BufferOutputStream())
            types[name] = found

    def column(name: str, values: list[Any]) -> pa.Array:
        if name in types:
            return pa.array(values, types[name])
        if name in details:
            texts = [each if isinstance(each, str | None) else json.dumps(each, default=as_json) for each in values]
            return pa.array(texts, pa.string())
        joined = np.concatenate(values, dtype=np.int32)
        items = pa.array(joined.ravel())
        if joined.ndim == 2:
            items = pa.ListArray.from_arrays(np.arange(0, joined.size + 1, joined.shape[1]), items)
        return pa.ListArray.from_arrays(np.cumsum([0, *map(len, values)]), items)

    metadata = {_METADATA_KEY: json.dumps({"version": VERSION, "tokens": token_facts(tokens)})}
    tables = (
        pa.table({name: column(name, [row[name] for row in group]) for name in group[0]}, metadata=metadata)
        for group in _groups(rows)
    )
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, codes = list[Row](), 0
    for row in rows:
        if codes >= _GROUP_CODES or len(group) == _GROUP_ROWS:
            yield group
            group, codes = [], 0
        group.append(row)
        codes += row["codes"].size
    yield group


def _note_of(file: Path) -> Path:
    """The note is hidden, because `datasets` would take any other JSON file in the folder for data."""
    return file.with_name(f".{file.name}.json")


def has_token_rows(path: Path) -> bool:
    """Whether this is a Parquet file, or JSON Lines that are not one of lhotse's manifests."""
    if not (path.is_file() and path.name.lower().removesuffix(".gz").endswith(".jsonl")):
        return path.is_file() and _is_parquet(path)
    try:
        first = next(read_rows(path, lambda name: name in ("id", "codes", *_LHOTSE_KEYS)), ("", {}))[1]
        return "codes" in first or first.keys() == {"id"}
    except EspressoError:  # The first line is no JSON object. If tokens follow, their reader will name that line.
        return any('"codes"' in line for _, line in islice(read_lines(path), 5))


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() == ".parquet"


def read_rows(file: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Row]]:
    """Each row's place, for messages, and its values in the columns that are wanted."""
    if _is_parquet(file):
        from pyarrow.parquet import ParquetFile

        from espresso_ext.importing.shards.parquet import python_rows

        with reading(f"{file} as Parquet"), file.open("rb") as stream:
            opened = ParquetFile(stream)
            names = list(filter(is_wanted, opened.schema_arrow.names))
            batches = (
                batch
                for group in range(opened.num_row_groups)
                for batch in opened.iter_batches(_BATCH_ROWS, [group], names, use_threads=False)
            )
            rows = (row for batch in batches for row in python_rows(batch))
            yield from ((f"{file}, row {number}", row) for number, row in enumerate(rows, 1))
        return
    for number, line in read_lines(file):
        try:
            row = {name: value for name, value in json.loads(line).items() if is_wanted(name)}
        except (ValueError, AttributeError, RecursionError):
            raise EspressoError(
                f"{file}, line {number}: {line[:60]!r} is not a whole JSON object.",
                "Write one object a line. If the file was cut short, write it again.",
            ) from None
        yield f"{file}, line {number}", row


class RowTokens(ForeignStore):
    """Where there are `durations`, each token is repeated again, so that the store has a row for each frame."""

    def __init__(self, path: Path) -> None:
        self._unpacked = _Unpacked(path.absolute())
        super().__init__(path, self._unpacked.shapes, np.min_scalar_type(self._unpacked.largest), [path])
        lengths = set(self._lengths.values())
        if (facts := _read_facts(path)) and facts["width"] == self.width:
            self.dtype, self.source = np.promote_types(facts["dtype"], self.dtype), facts["source"]
        elif len(lengths) == 1 and self.width > max(lengths) and not self._unpacked.has_durations:
            raise EspressoError(
                f"every row of {path} has {max(lengths)} frames of {self.width} codebooks, or the other way round.",
                "Write `codes` as [frames][codebooks]. If they are so, add `durations`, with a 1 for each frame.",
            )

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        frames = range(self._lengths[utterance])[start:stop]
        codes = self._unpacked.read(utterance, frames.start * self.width, len(frames) * self.width)
        return codes.reshape(-1, self.width).astype(self.dtype)


def _read_facts(file: Path) -> dict[str, Any] | None:
    if not _is_parquet(file):
        return read_token_note(_note_of(file), file)
    from pyarrow.parquet import read_schema

    with file.open("rb") as stream:
        stored = (read_schema(stream).metadata or {}).get(_METADATA_KEY)
    if not stored:
        return None
    check_version(file, note := json.loads(stored), VERSION)
    return note["tokens"]


class _Unpacked:
    """The codes as int32 in a temporary file. Neither format is quick to read in random order, as training does."""

    def __init__(self, path: Path) -> None:
        self._path, self._file, self._offsets = path, tempfile.TemporaryFile(), dict[str, int]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.shapes, self.largest = list[tuple[str, int, int]](), 0
        self.has_durations = False
        for where, row in read_rows(path, lambda name: name in ("id", "codes", "durations")):
            codes, key = _parse(row, where), str(row["id"])
            self.has_durations |= row.get("durations") is not None
            self.shapes.append((key, len(codes), codes.shape[1]))
            self._offsets[key], self.largest = self._file.tell(), max(self.largest, int(codes.max(initial=0)))
            self._file.write(codes.tobytes())
        self._file.flush()

    def read(self, utterance: str, first: int, count: int) -> np.ndarray:
        return np.frombuffer(os.pread(self._file.fileno(), 4 * count, self._offsets[utterance] + 4 * first), np.int32)

    def __reduce__(self) -> tuple[Any, ...]:
        """A job on another machine unpacks its own copy."""
        return _Unpacked, (self._path,)


def _parse(row: Row, where: str) -> np.ndarray:
    """The row's [frames, codebooks] codes."""
    if lacking := [f"`{name}`" for name in ("id", "codes") if row.get(name) is None]:
        raise EspressoError(
            f"{where}: it has no {some(lacking)}.",
            "Give tokens in the columns `id` and `codes`. tokenize_audio.py makes them from a dataset of audio.",
        )
    codes = _whole_numbers(row["codes"], 0, MAX_CODES - 1)
    if codes is None or codes.ndim not in (1, 2) or 0 in codes.shape[1:]:
        raise EspressoError(
            f"{where}: expected tokens, but found {str(row['codes'])[:60]!r}.",
            f"Write whole numbers from 0 to below {MAX_CODES:,}: one for each frame, or a list for each frame.",
        )
    codes = codes[:, None] if codes.ndim == 1 else codes
    if row.get("durations") is None:
        return codes
    durations = _whole_numbers(row["durations"], 1, _MAX_FRAMES)
    if durations is None or durations.shape != (len(codes),) or durations.sum(dtype=np.int64) > _MAX_FRAMES:
        raise EspressoError(
            f"{where}: the durations {str(row['durations'])[:60]!r} do not fit its {len(codes)} tokens.",
            "Give each token its number of frames, or drop the column.",
        )
    return codes.repeat(durations, 0)


def _whole_numbers(values: object, low: int, high: int) -> np.ndarray | None:
    with suppress(ValueError):
        array = np.array(values)
        if array.dtype.kind in "iuf" and ((low <= array) & (array <= high) & (array == array.round())).all():
            return array.astype(np.int32)
    return None
