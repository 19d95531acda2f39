"""A step's log/ folder: clearing the last run's logs without touching what the user has put there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import visible_files
from espresso_ext.runtime.ownership import add_to_ledger, read_ledger, set_aside, users_files
from espresso_ext.runtime.records import find_record
from espresso_ext.runtime.stamps import take_stamps

_LEDGER = ".logs.jsonl"
"""Logs have a ledger of their own, so that an export does not take a step's log for its own earlier output."""


@contextmanager
def logging_to(folder: Path, resumes: bool, step: str = "") -> Iterator[None]:
    """Clear the folder, unless the run resumes. Afterwards, list what the block has written there as ours."""
    if (owner := find_record(folder.parent).get("step", step)) != step:
        raise EspressoError(f"{folder.parent} holds the output of {owner}.", "Give another folder.")
    if folder.is_file():
        set_aside(folder.parent, [folder.name])
    names = visible_files(folder)
    others = _others(folder, names)
    if resumes and not (folder / _LEDGER).exists():  # Some of them may be the killed run's, and still be needed.
        unknown = set(others)
    else:
        unknown = set()
        set_aside(folder.parent, [f"{folder.name}/{name}" for name in others])
    for name in [_LEDGER, *([] if resumes else names)]:
        (folder / name).unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):  # There is no such folder, or the disk is full.
            add_to_ledger(folder, take_stamps(folder, dict.fromkeys(set(visible_files(folder)) - unknown)), _LEDGER)


def _others(folder: Path, names: list[str]) -> list[str]:
    """The files that we did not write. A killed run leaves no ledger, so its jobs' files are told by their names."""
    if (folder / _LEDGER).exists():
        return users_files(folder, read_ledger(folder, _LEDGER), dict.fromkeys(names))
    jobs = {name.removesuffix(".1.log") for name in names if name.endswith(".1.log")}
    return [name for name in names if re.sub(r"\.(sh|\d+\.log)$", "", name) not in jobs]
