"""One step, one folder, one `step.json`: what lets a step be skipped, resumed or redone."""

import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import espresso_ext
from espresso_ext.errors import EspressoError, warn
from espresso_ext.files import check_version, digest, read_json, write_json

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

    @property
    def work(self) -> Path:
        """Where the step writes. The files move up into `path` once all of them are whole."""
        return self.path.absolute() / "partial"

    @property
    def log(self) -> Path:
        return self.path / "log"

    def make(self, build: Callable[["Output"], Result]) -> Result:
        """Call `build` to fill `work`, unless the folder is up to date. It finds what an interrupted call left."""
        key = digest([self.step, self.settings, self.inputs])
        self._read_record()
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            record = self._read_record()
            fresh = record.get("key") == key and self._is_whole(record)
            if not fresh:
                started = time.monotonic()
                self._open_work(key)
                result = build(self)
                record = self._commit(record, key, result, time.monotonic() - started)
        for message in record["result"].get("warnings", []):
            warn(f"{self.path}: {message}")
        state = "up to date" if fresh else f"{record['seconds']} s"
        print(f"{self.path}: {record['result']['summary']} ({state})", flush=True)
        return record["result"]

    def _lock(self) -> Any:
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
        if not (self.work / ".key").exists() and any(file.is_file() for file in self.path.rglob("[!.]*")):
            raise EspressoError(f"{self.path} holds files that {self.step} did not write.", "Give a new folder.")
        return {}

    def _is_whole(self, record: dict[str, Any]) -> bool:
        for name, size in record["files"].items():
            file = self.path / name
            if not file.is_file() or file.stat().st_size != size:
                warn(f"{file} is missing or has changed; making {self.path} again.")
                return False
        return True

    def _open_work(self, key: str) -> None:
        mark = self.work / ".key"
        if mark.exists() and mark.read_text() == key:
            return
        for stale in (self.log, self.work):
            if stale.exists():
                shutil.rmtree(stale)
        self.work.mkdir()
        mark.write_text(key)

    def _commit(self, old: dict[str, Any], key: str, result: Result, seconds: float) -> dict[str, Any]:
        """Swap the old files for the new. Names that start with a dot are scratch, and go."""
        names = sorted(file.relative_to(self.work) for file in self.work.rglob("*") if file.is_file())
        names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
        record = {
            "version": VERSION,
            "step": self.step,
            "settings": self.settings,
            "inputs": self.inputs,
            "key": key,
            "result": result,
            "seconds": round(seconds, 1),
            "versions": {"espresso-ext": espresso_ext.__version__, "python": sys.version.split()[0]}
            | {library: metadata.version(library) for library in ("numpy", "torch")},
            "files": {str(name): (self.work / name).stat().st_size for name in names},
        }
        (self.work / ".key").write_text("moving")  # Half-moved work must not be resumed.
        for name in [RECORD, *old.get("files", [])]:
            (self.path / name).unlink(missing_ok=True)
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).replace(self.path / name)
        write_json(self.path / RECORD, record)
        shutil.rmtree(self.work)
        return record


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
