"""Reading `step.json`, the record that a finished step leaves in its folder."""

from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version, read_json
from espresso_ext.runtime.stamps import Stamp

VERSION = 1
RECORD = "step.json"

Record = dict[str, Any]


def read_record(folder: Path) -> Record:
    if not (record := find_record(folder)):
        raise EspressoError(f"{folder / RECORD} is missing or damaged.", "Run the step that made it again.")
    return record


def find_record(folder: Path) -> Record:
    """The folder's record, or {} if it is missing or damaged."""
    try:
        record = read_json(folder / RECORD)
        if record["version"] == VERSION:
            written_files(record), record["step"], record["key"], record["seconds"], record["result"]["summary"]
    except (OSError, EspressoError, LookupError, TypeError, AttributeError):
        return {}
    check_version(folder / RECORD, record, VERSION)
    return record


def written_files(record: Record) -> dict[str, Stamp]:
    """The files that a step wrote, as it left them."""
    times, checksums = record.get("modified", {}), record.get("checksums", {})
    return {
        name: Stamp(size, times.get(name, 0), checksums.get(name, "")) for name, size in record.get("files", {}).items()
    }


def describe_files(stamps: dict[str, Stamp]) -> Record:
    """The fields of a record that `written_files` reads."""
    fields = ("files", "modified", "checksums")
    return {field: {name: stamp[column] for name, stamp in stamps.items()} for column, field in enumerate(fields)}
