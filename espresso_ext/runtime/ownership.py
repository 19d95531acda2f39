"""The rule for every writer: remove or replace only what we wrote and is unchanged since."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.stamps import Stamp, take_stamps

VERSION = 1
LEDGER = ".written.jsonl"
"""Lists what we wrote to a folder that has no step.json."""
BACKUP = ".backup"

Changes = Mapping[str, Stamp | None]
"""The stamp of each file that a writer is about to replace, or None for one that it is about to remove."""


def users_files(
    folder: Path, old: Mapping[str, Stamp], new: Changes, is_editable: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """The user's files among `new`. `old` has the stamps of what we wrote there last.

    An editable file must stay in place, so it is an error if we never wrote it, or if our version has changed too.
    """
    now = take_stamps(folder, {name: old.get(name) for name in new})
    theirs = [
        name
        for name, stamp in new.items()
        if os.path.lexists(folder / name)
        and not (name in now and (now[name].same_content(old.get(name)) or now[name].same_content(stamp)))
    ]
    if unknown := [str(folder / name) for name in filter(is_editable, theirs) if name not in old]:
        raise EspressoError(
            f"this would overwrite {some(unknown)}, which espresso-ext has no record of writing.",
            "Write to another place, or delete the old version if you do not need it. To keep it, skip this step.",
        )
    if both := [name for name in filter(is_editable, theirs) if not old[name].same_content(new[name])]:
        raise EspressoError(
            f"you have edited {some(str(folder / name) for name in both)}, and what it was made from has changed too.",
            "Move your version away and run again. Then repeat your edit in the new version.",
        )
    return theirs


def install(
    staged: Path, folder: Path, old: Mapping[str, Stamp], new: Changes, is_editable: Callable[[str], bool]
) -> None:
    """Move the `new` files from `staged` into `folder`. A call that was cut short can be repeated."""
    pending = {name: stamp for name, stamp in new.items() if stamp is None or (staged / name).exists()}
    theirs = users_files(folder, old, pending, is_editable)
    announce_edits(folder, kept := list(filter(is_editable, theirs)))
    set_aside(folder, [name for name in theirs if not is_editable(name)])
    for name, stamp in pending.items():
        if name in kept:
            continue
        if stamp is None:
            (folder / name).unlink(missing_ok=True)
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)


def announce_edits(folder: Path, names: list[str]) -> None:
    if names:
        warn(f"keeping your edits to {some(str(folder / name) for name in names)}. Later steps use your version.")


def new_backup(folder: Path) -> Path:
    """A new, empty folder in `folder`/.backup."""
    backup = next(path for number in count(1) if not (path := folder / BACKUP / str(number)).exists())
    backup.mkdir(parents=True)
    return backup


def set_aside(folder: Path, names: list[str]) -> None:
    """Move files that are not as we wrote them out of the way, and say where they are."""
    if not names:
        return
    backup = new_backup(folder)
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, backup / name)
    warn(f"moved {some(str(folder / name) for name in names)} to {backup}, so that nothing of yours is lost.")


def refuse_inputs(folder: Path, names: Iterable[str], inputs: Iterable[str | Path]) -> None:
    """Refuse to replace the named files of `folder` if any of them is among `inputs`."""
    outputs = {os.path.realpath(folder / name) for name in names}
    basenames = {Path(file).name for file in outputs}
    for file in sorted(map(str, inputs)):
        if file.rpartition("/")[2] in basenames and os.path.realpath(file) in outputs:
            raise EspressoError(
                f"the output in {folder} would replace {file}, from which it is made.",
                "Write the output to another place.",
            )


@contextmanager
def publishing(
    folder: Path, editable: bool = True, outdated: Iterable[str] = (), inputs: Iterable[str | Path] = ()
) -> Iterator[Path]:
    """An empty folder to write in. If the block succeeds, its files go to `folder`: all of them, or none.

    Files named in `outdated` are removed if they were not written again. With `editable`, a user's file in the way is
    kept or refused. Without, it is moved to a backup. Replacing one of `inputs` is refused.
    """
    if folder.is_file():
        raise EspressoError(f"the output, {folder}, is a file.", "Give a folder to write in.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        yield (staged := Path(temporary))
        new = take_stamps(staged, dict.fromkeys(str(file.relative_to(staged)) for file in sorted(staged.rglob("*"))))
        refuse_inputs(folder, new, inputs)
        old = read_ledger(folder)
        changes = dict.fromkeys(old.keys() & set(outdated)) | new
        install(staged, folder, old, changes, lambda _: editable)
        add_to_ledger(folder, changes)


@contextmanager
def publishing_file(file: Path, editable: bool = True, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """As `publishing`, for one file. The temporary path has the same name."""
    with publishing(file.parent, editable, inputs=inputs) as staged:
        yield staged / file.name


def publish_lines(file: Path, lines: Iterable[object], editable: bool = True) -> None:
    """As `write_lines`, for a file that is not in a step's work folder."""
    with publishing_file(file, editable) as temporary:
        write_lines(temporary, lines)


def read_ledger(folder: Path, ledger: str = LEDGER) -> dict[str, Stamp]:
    """The stamps of the files that we wrote to the folder. A file whose line is damaged counts as the user's."""
    stamps = {}
    with suppress(FileNotFoundError):
        for line in (folder / ledger).read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError):
                entry = json.loads(line)
                if entry["version"] == VERSION:
                    stamps[entry["name"]] = entry["stamp"] and Stamp.parse(entry["stamp"])
    return {name: stamp for name, stamp in stamps.items() if stamp}


def add_to_ledger(folder: Path, stamps: Changes, ledger: str = LEDGER) -> None:
    """Record files as ours, or with None as removed. Appending needs no lock, so parallel jobs can share a folder."""
    entries = [{"version": VERSION, "name": name, "stamp": stamp and str(stamp)} for name, stamp in stamps.items()]
    with (folder / ledger).open("ab") as file:
        file.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
