"""Reading `step.json`, the record that a finished step leaves in its folder."""

from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version, read_json, require
from espresso_ext.runtime.stamps import Stamp

VERSION = 1
RECORD = "step.json"

Record = dict[str, Any]


def read_record(folder: Path) -> Record:
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or "version" not in record:
        raise EspressoError(f"{folder / RECORD} is not the record of a step.", "Run the step that made it again.")
    check_version(folder / RECORD, record, VERSION)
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


def has_damaged_record(folder: Path) -> bool:
    """Whether an unreadable step.json is ours rather than another tool's: it is empty, or starts as ours do."""
    file, start = folder / RECORD, b'{\n  "version": 1,\n  "step"'
    return file.is_file() and start.startswith(file.read_bytes()[: len(start)])


def written_files(record: Record) -> dict[str, Stamp]:
    """The files that a step wrote, as it left them."""
    times, checksums = record.get("modified", {}), record.get("checksums", {})
    return {
        name: Stamp(size, times.get(name, 0), checksums.get(name, "")) for name, size in record.get("files", {}).items()
    }


def files_of_step(folder: Path) -> list[Path]:
    """The paths of the files that the folder's step wrote. Empty if it is not a finished step."""
    return [folder / name for name in written_files(find_record(folder))]


def describe_files(stamps: dict[str, Stamp]) -> Record:
    """The fields of a record that `written_files` reads."""
    fields = ("files", "modified", "checksums")
    return {field: {name: stamp[column] for name, stamp in stamps.items()} for column, field in enumerate(fields)}


def is_step(folder: Path) -> bool:
    """Whether one of our steps has written to the folder, or has begun to."""
    return (folder / RECORD).exists() or (folder / "partial").exists()


def finished(folder: Path, name: str, what: str, stage: int | str) -> Path:
    """The file `name` of a finished step. Otherwise the error says that `stage` makes `what`."""
    if (folder / RECORD).exists():
        if (folder / name).exists():
            return folder / name
        problem = f"{folder} has no {name}: it holds the output of {read_record(folder)['step']}."
        raise EspressoError(problem, f"Check the order of the arguments. Stage {stage} makes {what}.")
    if folder.is_file():
        return require(folder / name, what, stage)
    if not is_step(folder) and (inner := sorted(file.parent for file in folder.glob(f"*/{name}"))):
        raise EspressoError(f"{folder} is one level too high.", f"Give a folder in it, such as {inner[0]}.")
    problem = f"{folder} is {'unfinished' if (folder / 'partial').exists() else 'missing or not a step folder'}."
    raise EspressoError(problem, f"Stage {stage} makes {what}: run it first, and let it finish.")
