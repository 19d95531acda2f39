"""One step, one folder, one `step.json`: what lets a step be skipped, resumed or redone."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import espresso_ext
from espresso_ext.runtime import lease
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import check_version, checksum, digest, read_json, write_json
from espresso_ext.runtime.launcher import available_cores

VERSION = 1
RECORD = "step.json"

Result = dict[str, Any]
"""What a step found. `summary` is printed, and so is each of `warnings`, on every run."""


@dataclass(frozen=True)
class Output:
    """A step's folder. `settings` and the fingerprints in `inputs` are all that its contents depend on."""

    path: Path
    step: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    formerly: dict[str, str] = field(default_factory=dict)
    """Those of `inputs` that earlier releases took in another way. What they made is up to date too."""

    @property
    def work(self) -> Path:
        """Where the step writes. The files move up into `path` once all of them are whole."""
        return self.path.absolute() / "partial"

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def lease(self) -> Path:
        return self.path.absolute() / ".lease"

    def make(self, build: Callable[["Output"], Result]) -> Result:
        """Call `build` to fill `work`, unless the folder is up to date. It finds what an interrupted call left."""
        return make_together([self], lambda _: [build(self)])[0]

    def earlier(self) -> dict[str, Any]:
        """The record of a finished run with these settings and inputs, if any. Its files may be damaged."""
        record = self._read_record()
        return record if record.get("key") in (self._key(), self._key(self.formerly)) else {}

    def is_intact(self, record: dict[str, Any], name: str) -> bool:
        file, expected = self.path / name, record.get("checksums", {}).get(name)
        is_there = file.is_file() and file.stat().st_size == record["files"].get(name)
        return is_there and (not expected or checksum(file) == expected)

    def _key(self, changes: dict[str, str] | None = None) -> str:
        return digest([self.step, self.settings, self.inputs | (changes or {})])

    def _lock(self) -> Any:
        self._read_record()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            warn(f"waiting for another run that is writing {self.path}.")
            return lock.acquire()

    def _read_record(self) -> dict[str, Any]:
        """The last finished run's record, if any. A folder that holds something else is refused."""
        if (self.path / RECORD).exists():
            record = read_record(self.path)
            if record["step"] != self.step:
                raise EspressoError(f"{self.path} holds the output of {record['step']}.", "Give another folder.")
            return record
        if self.path.is_file():
            raise EspressoError(f"the output, {self.path}, is a file.", "End the command with a folder to write.")
        is_ours = self.lease.exists() or (self.work / ".key").exists()
        if not is_ours and any(file.is_file() for file in self.path.rglob("[!.]*")):
            raise EspressoError(f"{self.path} holds files that {self.step} did not write.", "Give a new folder.")
        return {}

    def _is_fresh(self) -> bool:
        if (self.work / ".record").exists():
            self._move_up()
        elif self.work.exists() and not (self.work / ".key").exists() and self.lease.exists():
            shutil.rmtree(self.work)
        if not (record := self.earlier()):
            return False
        with ThreadPoolExecutor(available_cores()) as pool:
            intact = list(pool.map(lambda name: self.is_intact(record, name), record["files"]))
        for name in [name for name, whole in zip(record["files"], intact, strict=True) if not whole][:5]:
            warn(f"{self.path / name} is missing, damaged or changed; making it again.")
        return all(intact)

    def _open_work(self) -> None:
        lease.take(self.lease)
        mark = self.work / ".key"
        if mark.exists() and mark.read_text() in (self._key(), self._key(self.formerly)):
            return
        mark.unlink(missing_ok=True)
        for stale in (self.log, self.work):
            if stale.exists():
                shutil.rmtree(stale)
        self.work.mkdir()
        mark.write_text(self._key())

    def _commit(self, result: Result, seconds: float) -> None:
        """Names that start with a dot are scratch, and go."""
        found = sorted(file.relative_to(self.work) for file in self.work.rglob("*") if file.is_file())
        names = [str(name) for name in found if not any(part.startswith(".") for part in name.parts)]
        with ThreadPoolExecutor(available_cores()) as pool:
            checksums = dict(zip(names, pool.map(lambda name: checksum(self.work / name), names), strict=True))
        record = {
            "version": VERSION,
            "step": self.step,
            "settings": self.settings,
            "inputs": self.inputs,
            "key": self._key(),
            "result": result,
            "seconds": round(seconds, 1),
            "versions": {"espresso-ext": espresso_ext.__version__, "python": sys.version.split()[0]}
            | {library: metadata.version(library) for library in ("numpy", "torch")},
            "files": {name: (self.work / name).stat().st_size for name in names},
            "checksums": checksums,
        }
        write_json(
            self.work / ".outdated", [name for name in self._read_record().get("files", []) if name not in checksums]
        )
        write_json(self.work / ".record", record)
        self._move_up()

    def _move_up(self) -> None:
        """Swap the old files for the new. If this is cut short, the next run finishes it."""
        (self.work / ".key").unlink(missing_ok=True)
        for name in [RECORD, *read_json(self.work / ".outdated")]:
            (self.path / name).unlink(missing_ok=True)
        for name in read_json(self.work / ".record")["files"]:
            if (self.work / name).exists():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.work / name).replace(self.path / name)
        (self.work / ".record").replace(self.path / RECORD)
        shutil.rmtree(self.work)


def make_together(outputs: Sequence[Output], build: Callable[[list[Output]], list[Result]]) -> list[Result]:
    """As `Output.make`, for folders that one pass fills. `build` gets those that are not up to date."""
    with ExitStack() as locks:
        for out in sorted(outputs, key=lambda out: out.path):
            locks.enter_context(out._lock())
        if stale := [out for out in outputs if not out._is_fresh()]:
            started = time.monotonic()
            for out in stale:
                out._open_work()
            results = build(stale)
            seconds = (time.monotonic() - started) / len(stale)
            for out, result in zip(stale, results, strict=True):
                out._commit(result, seconds)
        records = [read_record(out.path) for out in outputs]
    for out, record in zip(outputs, records, strict=True):
        for message in record["result"].get("warnings", []):
            warn(f"{out.path}: {message}")
        summary, newline, details = record["result"]["summary"].partition("\n")
        state = f"{record['seconds']} s" if out in stale else "up to date"
        print(f"{out.path}: {summary} ({state}){newline}{details}", flush=True)
    return [record["result"] for record in records]


def read_record(folder: Path) -> dict[str, Any]:
    record = read_json(folder / RECORD)
    check_version(folder / RECORD, record, VERSION)
    return record


def is_step(folder: Path) -> bool:
    """Whether one of our steps has written there, or has begun to."""
    return (folder / RECORD).exists() or (folder / "partial").exists()


def finished(folder: Path, name: str, what: str, stage: int | str) -> Path:
    """The file `name` of a step that has run to its end."""
    if (folder / RECORD).exists() and (folder / name).exists():
        return folder / name
    if (folder / RECORD).exists():
        problem = f"{folder} has no {name}: it holds the output of {read_record(folder)['step']}."
        raise EspressoError(problem, f"Check the order of the arguments. Stage {stage} makes {what}.")
    if folder.is_file():
        raise EspressoError(f"{folder} is a file.", f"Give the folder of {what}, and check the arguments' order.")
    if not is_step(folder) and (inner := sorted(file.parent for file in folder.glob(f"*/{name}"))):
        raise EspressoError(f"{folder} is one level too high.", f"Give a folder in it, such as {inner[0]}.")
    problem = f"{folder} is {'unfinished' if (folder / 'partial').exists() else 'missing or not a step folder'}."
    raise EspressoError(problem, f"Stage {stage} makes {what}: run it first, and let it finish.")
