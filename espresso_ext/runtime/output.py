"""A step's output folder, and the logic that skips, resumes or redoes the step."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import espresso_ext
from espresso_ext.runtime import lease, ownership
from espresso_ext.runtime.errors import EspressoError, inform, some, warn
from espresso_ext.runtime.files import Fingerprint, absolute, digest, read_json, visible_files, write_json
from espresso_ext.runtime.logs import logging_to
from espresso_ext.runtime.provenance import OVERFLOW, InputFiles
from espresso_ext.runtime.records import (
    RECORD,
    VERSION,
    Record,
    describe_files,
    find_record,
    read_record,
    written_files,
)
from espresso_ext.runtime.stamps import Stamp, take_stamps

Result = dict[str, Any]
"""A step's summary, warnings and figures. A script prints the `summary` and the `warnings` on every run."""

_KEY, _NEW_RECORD, _OLD_RECORD = ".key", ".record", ".old-record"
"""Files in the work folder: the key of the run, and the two records while the files are being swapped."""


@dataclass(frozen=True)
class Output:
    """A step's folder. Its contents depend only on `settings` and on the fingerprints in `inputs`."""

    path: Path
    step: str
    settings: dict[str, Any]
    """All of them, the defaults too, so that a changed default redoes the step."""
    inputs: dict[str, str]
    """A fingerprint of each thing that the step reads. The files that these stand for are recorded and compared too."""
    editable: bool = False
    """Whether users edit the files by hand, as in a data dir, a lexicon or an LM. Their edits are then kept."""
    _changed_inputs: list[str] = field(default_factory=list, init=False, compare=False, repr=False)
    """The input files whose content has changed, although their fingerprints have not."""

    @property
    def work(self) -> Path:
        """Where the step writes. The files move up into `path` once all of them are complete."""
        return self.path.absolute() / "partial"

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def lease(self) -> Path:
        return self.path.absolute() / ".lease"

    def make(self, build: Callable[["Output"], Result]) -> Result:
        """Call `build` to fill `work`, unless the folder is up to date. An interrupted call's files are still there."""
        return make_together([self], lambda _: [build(self)])[0]

    def earlier(self) -> Record:
        """The record of a finished run with these settings and inputs, or {}. Its files may be damaged."""
        record = find_record(self.path)
        return record if record.get("key") == self._key and not self._changed_inputs else {}

    def is_intact(self, record: Record, name: str) -> bool:
        written = written_files(record).get(name)
        return written is not None and written.same_content(take_stamps(self.path, {name: written}).get(name))

    @property
    def _key(self) -> str:
        return digest([self.step, self.settings, self.inputs])

    def _check_folder(self, declared: Fingerprint) -> None:
        """Refuse a folder that is not this step's, or whose files the step reads."""
        if self.path.is_file():
            raise EspressoError(f"the output, {self.path}, is a file.", "End the command with the output folder.")
        record = find_record(self.path)
        if record and record["step"] != self.step:
            raise EspressoError(f"{self.path} holds the output of {record['step']}.", "Give another folder.")
        if not (record or self.lease.exists()) and any(not file.is_dir() for file in self.path.rglob("[!.]*")):
            raise EspressoError(f"{self.path} holds files that {self.step} did not write.", "Give a new folder.")
        names = written_files(record) if record else [file.name for file in self.path.glob("*")]
        ownership.refuse_inputs(self.path, names, declared.files | declared.recordings)

    def _check_no_circle(self, declared: Fingerprint) -> None:
        """Refuse to replace the files from which the step's inputs were made."""
        if names := written_files(find_record(self.path)):
            for folder in {file.rpartition("/")[0] for file in declared.files} - {absolute(self.path)}:
                ownership.refuse_inputs(self.path, names, InputFiles.recorded(Path(folder)).files)

    def _lock(self) -> Any:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            warn(f"waiting for another run that is writing {self.path}.")
            return lock.acquire()

    def _is_fresh(self, inputs: InputFiles, recorded: InputFiles) -> bool:
        """Whether the folder is up to date. If a file is the reason that it is not, a warning names that file."""
        self._changed_inputs.clear()
        if not (record := self.earlier()):
            return False
        if changed := inputs.changed_since(recorded):
            self._changed_inputs.extend(changed)
            warn(f"{some(changed)} changed since {self.path} was made; making it again.")
            return False
        written = written_files(record)
        now = take_stamps(self.path, written)
        differing = [name for name, stamp in written.items() if not stamp.same_content(now.get(name))]
        if edited := [name for name in differing if name in now and self._is_editable(name)]:
            differing = [name for name in differing if not self._is_editable(name)]  # A deleted table is an edit too.
        for name in differing[:5]:
            warn(f"{self.path / name} is missing, damaged or changed; making it again.")
        if not differing:
            ownership.announce_edits(self.path, edited)
            unchanged = {name: stamp for name, stamp in now.items() if name not in edited}
            is_stored = inputs == recorded and record.get("folder") == absolute(self.path)
            self._update_record(record, written | unchanged, None if is_stored else inputs)
        return not differing

    def _is_editable(self, name: str) -> bool:
        """Files in subfolders, such as a data dir's audio, are never treated as editable."""
        return self.editable and "/" not in name

    def _update_record(self, record: Record, written: dict[str, Stamp], inputs: InputFiles | None) -> None:
        """Remember new stamps, so that the next check need not hash those files again."""
        updated = record | describe_files(written)
        with suppress(OSError):  # On a full disk, the output is still up to date.
            updated |= inputs.store(self.path, self.path) if inputs else {}
            if updated != record:
                write_json(self.path / RECORD, updated)

    def _open_work(self, contents: str) -> bool:
        """Prepare `work`, and return whether it holds an interrupted run with the same key and the same `contents`."""
        lease.take(self.lease)
        key = self.work / _KEY
        if key.exists() and key.read_text() == self._key + contents:
            return True
        self._remove_work()
        ownership.set_aside(self.path, [self.work.name] if os.path.lexists(self.work) else [])
        self.work.mkdir()
        key.write_text(self._key + contents)
        return False

    def _remove_work(self) -> None:
        """Remove `work` if it is ours. The key is removed last, since it marks the folder as ours."""
        if (self.work / _KEY).exists():
            for entry in [each for each in self.work.iterdir() if each.name != _KEY]:
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
            (self.work / _KEY).unlink()
        with suppress(OSError):
            self.work.rmdir()

    def _new_record(self, result: Result, seconds: float, inputs: InputFiles) -> Record:
        from importlib import metadata

        known = ownership.read_ledger(self.work)  # A StoreWriter lists its checksums there. Hidden files are scratch.
        stamps = take_stamps(self.work, {name: known.get(name) for name in visible_files(self.work)})
        record = {
            "version": VERSION,
            "step": self.step,
            "settings": self.settings,
            "inputs": self.inputs,
            "key": self._key,
            "result": result,
            "seconds": round(seconds, 1),
            "versions": {"espresso-ext": espresso_ext.__version__, "python": sys.version.split()[0]}
            | {library: metadata.version(library) for library in ("numpy", "torch")},
        } | describe_files(stamps)
        return record | inputs.store(self.path, self.work)

    def _check_replaceable(self, new: Record) -> None:
        """Refuse new files that conflict with the user's."""
        old = written_files(record := find_record(self.path))
        if not record and (self.path / RECORD).exists():  # It is damaged, so it cannot tell which files are ours.
            ownership.set_aside(self.path, [RECORD, *ownership.users_files(self.path, {}, written_files(new))])
        ownership.users_files(self.path, old, dict.fromkeys(old) | written_files(new), self._is_editable)

    def _commit(self, new: Record) -> None:
        write_json(self.work / _OLD_RECORD, find_record(self.path))
        write_json(self.work / _NEW_RECORD, new)
        self._move_up()

    def _move_up(self) -> None:
        """Swap the old files for the new. If this is cut short, the next run finishes it."""
        old, new = (written_files(read_json(self.work / name)) for name in (_OLD_RECORD, _NEW_RECORD))
        (self.path / RECORD).unlink(missing_ok=True)
        ownership.install(self.work, self.path, old, dict.fromkeys(old) | new, self._is_editable)
        if (self.work / OVERFLOW).exists():
            (self.work / OVERFLOW).replace(self.path / OVERFLOW)
        (self.work / _KEY).write_text("")  # No run may resume from what is left.
        (self.work / _NEW_RECORD).replace(self.path / RECORD)
        self._remove_work()


def make_together(outputs: Sequence[Output], build: Callable[[list[Output]], list[Result]]) -> list[Result]:
    """As `Output.make`, for several folders that one pass fills. `build` gets those that are not up to date."""
    declared = Fingerprint(digest([each for out in outputs for each in out.inputs.values()]))
    for out in outputs:
        out._check_folder(declared)
    with ExitStack() as stack:
        for out in sorted(outputs, key=lambda out: out.path):
            stack.enter_context(out._lock())
            if (out.work / _NEW_RECORD).exists():
                out._move_up()
        recorded = {out.path: InputFiles.recorded(out.path) for out in outputs}
        inputs = InputFiles.present(declared, recorded.values())
        if stale := [out for out in outputs if not out._is_fresh(inputs, recorded[out.path])]:
            for out in stale:
                out._check_no_circle(declared)
            _build(stale, build, inputs)
        records = [read_record(out.path) for out in outputs]
    for out, record in zip(outputs, records, strict=True):
        for message in record["result"].get("warnings", []):
            warn(f"{out.path}: {message}")
        summary, newline, details = record["result"]["summary"].partition("\n")
        state = f"{record['seconds']} s" if out in stale else "up to date"
        inform(f"{out.path}: {summary} ({state}){newline}{details}")
    return [record["result"] for record in records]


def _build(stale: list[Output], build: Callable[[list[Output]], list[Result]], inputs: InputFiles) -> None:
    """Fill the folders. Every refusal comes before any of them is changed, so that a split's sets stay consistent."""
    started = time.monotonic()
    with ExitStack() as logs:
        for out in stale:
            logs.enter_context(logging_to(out.log, out._open_work(inputs.fingerprint()), out.step))
        results = build(stale)
    seconds = (time.monotonic() - started) / len(stale)
    records = []
    for out, result in zip(stale, results, strict=True):
        records.append(out._new_record(result, seconds, inputs))
        out._check_replaceable(records[-1])
    for out, record in zip(stale, records, strict=True):
        out._commit(record)


def files_of_step(folder: Path) -> list[Path]:
    """The paths of the files that the folder's step wrote. Empty if it is not a finished step."""
    return [folder / name for name in written_files(find_record(folder))]


def is_step(folder: Path) -> bool:
    """Whether one of our steps has written to the folder, or has begun to."""
    return (folder / RECORD).exists() or (folder / "partial").exists()


def finished(folder: Path, name: str, what: str, stage: int | str) -> Path:
    """The file `name` of a finished step. Otherwise the error says that `stage` makes `what`."""
    if (folder / RECORD).exists():
        if (folder / name).exists():
            return folder / name
        problem = f"has no {name}: it holds the output of {read_record(folder)['step']}"
    elif is_step(folder):
        problem = "is unfinished"
    elif inner := min(folder.glob(f"*/{name}"), default=None):
        raise EspressoError(f"{folder} is one level too high.", f"Give a folder in it, such as {inner.parent}.")
    else:
        problem = "is a file" if folder.is_file() else "is missing or not a step folder"
    raise EspressoError(f"{folder} {problem}.", f"Stage {stage} makes {what}: let it finish, or correct the arguments.")


def discard(folder: Path, step: str, sources: Iterable[Path] = ()) -> None:
    """Remove what an earlier run of `step` wrote to a folder. It stays if it was edited, or is among `sources`."""
    record = find_record(folder)
    if record.get("step") != step:
        return
    written = written_files(record)
    edited = ownership.users_files(folder, written, dict.fromkeys(written))
    if edited or any(map(folder.samefile, sources)):
        reason = "you have edited it" if edited else "it is the input"
        warn(f"{folder} is left from an earlier run. It is kept, since {reason}.")
        return
    for name in [*written, RECORD, OVERFLOW, ".lease", ".lock"]:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):  # The user's other files stay.
        folder.rmdir()
