"""The files that a step has read: storing them with its record, and finding those that have changed since."""

import gzip
import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from espresso_ext.runtime import reads
from espresso_ext.runtime.errors import some
from espresso_ext.runtime.files import digest, replacing
from espresso_ext.runtime.reads import Reads, absolute
from espresso_ext.runtime.records import RECORD, Record, find_record, written_files
from espresso_ext.runtime.stamps import Stamp, take_stamps

OVERFLOW = ".read.json.gz"
"""Holds the inputs after the first `_MAX_LISTED`, so that step.json stays small."""
RUN_AGAIN = "Run the recipe again with the same options: it redoes only what the change affects."
_MAX_LISTED = 200
_MAX_HASHED_BYTES = 4 << 30
"""Inputs beyond this many bytes are known by size and time alone, so that a large corpus is not read twice."""


class Inputs:
    """The files that a step has read, by absolute path, with their stamps at that time."""

    def __init__(self, folder: Path, record: Record) -> None:
        self.files: dict[str, Stamp] = {}
        self.recordings: dict[str, Stamp] = {}
        for name, stamp in _listed(folder, record).items():
            if name.startswith("/"):
                self.recordings[name] = Stamp.parse(stamp)
            else:  # A file has moved with the step's folder, or has stayed where it was.
                moved = absolute(folder / name)
                file = moved if Path(moved).exists() else absolute(f"{record['folder']}/{name}")
                self.files[file] = Stamp.parse(stamp)

    def restart(self, found: Reads) -> None:
        """Replace the lists with the files in `found`. A file whose earlier stamp still fits is not hashed again."""
        files = _with_steps_files(found.files) - found.recordings
        self.files = _stamps_now({file: self.files.get(file) for file in files}, _MAX_HASHED_BYTES)
        known = {file: self.recordings.get(file) for file in found.recordings}
        self.recordings = take_stamps(Path(), known, _MAX_HASHED_BYTES)

    def add_new(self, found: Reads, outputs: list[Path]) -> None:
        """Add what the step has read while it worked, except in its own output folders."""
        own = tuple(f"{absolute(folder)}/" for folder in outputs)
        files = {file for file in found.files if not file.startswith(own)}
        recordings = {file for file in found.recordings if not file.startswith(own)} - self.recordings.keys()
        self.recordings |= take_stamps(Path(), dict.fromkeys(recordings), _MAX_HASHED_BYTES)
        files = _with_steps_files(files) - self.files.keys() - self.recordings.keys()
        self.files |= _stamps_now(dict.fromkeys(files), _MAX_HASHED_BYTES)

    def update(self, found: Reads) -> list[str]:
        """Take new stamps for a run that has read `found`, and return the changed files that call for redoing it.

        A file that another step wrote is returned only if it was changed by hand. The fingerprints cover the rest.
        """
        written, files, recordings = _steps_files(found.files), self.files, self.recordings
        changed = [file for file, now in _changed(self._contents()).items() if not now.same_content(written.get(file))]
        if recordings and not found.recordings:  # The step opens audio only while it works, so compare wav.scp itself.
            changed += _changed({file: files[file] for file in files.keys() - self._contents().keys()})
        self.restart(Reads(found.files, found.recordings or set(recordings)))
        self.files = {file: stamp for file, stamp in files.items() if Path(file).exists()} | self.files
        return sorted(changed + _new_contents(self.recordings, recordings))

    def _contents(self) -> dict[str, Stamp]:
        """All files except wav.scp, which changes when the corpus moves. Its recordings are compared instead."""
        return {file: stamp for file, stamp in self.files.items() if not file.endswith("/wav.scp")}

    def fingerprint(self) -> str:
        """A fingerprint of the inputs' contents, wherever they lie. It is "" if there are none."""
        contents = sorted((stamp.size, stamp.checksum) for stamp in (self._contents() | self.recordings).values())
        return digest(contents) if contents else ""

    def store(self, folder: Path, overflow_dir: Path) -> Record:
        """The fields for the record of the step in `folder`. What does not fit there is written to `overflow_dir`."""
        named = [(os.path.relpath(file, folder), stamp) for file, stamp in self.files.items()]
        listed = [(name, str(stamp)) for name, stamp in [*sorted(named), *sorted(self.recordings.items())]]
        if len(listed) >= _MAX_LISTED:
            with replacing(overflow_dir / OVERFLOW) as temporary:
                temporary.write_bytes(gzip.compress(json.dumps(dict(listed[_MAX_LISTED:])).encode(), 3))
        return {"folder": absolute(folder), "read": dict(listed[:_MAX_LISTED])}


def changed_inputs(folder: Path) -> list[Path]:
    """The files that the finished step in `folder` has read, and whose content is different now.

    A file that was only touched, or is gone, has not changed. A record that lists no inputs gives [].
    """
    inputs = Inputs(folder, find_record(folder))
    return [Path(file) for file in _changed(inputs.files | inputs.recordings)]


def steps_behind(folders: Iterable[Path]) -> list[Path]:
    """The finished steps among `folders`, and all that led to them, as absolute paths. Each follows those it read."""
    seen, steps = set(), []

    def visit(folder: Path) -> None:
        if folder not in seen:
            seen.add(folder)
            if record := find_record(folder):
                for file in Inputs(folder, record).files:
                    visit(Path(file).parent)
                steps.append(folder)

    for folder in folders:
        visit(Path(absolute(folder)))
    return steps


def why_stale(folder: Path) -> str:
    """Why the result in `folder` is not that of the present files, at any step that led to it, or "" if it is.

    Only files that have moved with `folder` are compared, so a copy of it elsewhere is never stale. An edited data dir
    counts once a step has been redone from it. In a work dir, steps outside it count only by the files that they gave.
    """
    pending, seen = [Path(absolute(folder))], set()
    exp = next((each for each in pending[0].parents if each.name == "exp"), None)
    own = {exp, exp.with_name("data")} if exp else {Path("/")}
    for step in pending:
        if step in seen or (step / "wav.scp").exists() or not (record := find_record(step)):
            continue
        seen.add(step)
        home = Path(record.get("folder", step))
        home = home if home.exists() and home.samefile(step) else step  # `step` may be a link to it.
        listed = ((name, Stamp.parse(stamp)) for name, stamp in _listed(step, record, recordings=False).items())
        files = {absolute(home / name): stamp for name, stamp in listed if not name.startswith("/")}
        folders = {file: Path(file).parent for file, stamp in files.items() if stamp.checksum}
        # A store's header has the checksums of its shards.
        compared = [file for file, at in folders.items() if not (file.endswith(".bin") or (at / "wav.scp").exists())]
        if changed := _changed({file: files[file] for file in compared}):
            return f"{some(map(_shown, sorted(changed)), 2)} changed after {_shown(step)} was made"
        pending += (each for each in dict.fromkeys(folders.values()) if own.intersection(each.parents))
    return ""


def _shown(path: str | Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def _listed(folder: Path, record: Record, recordings: bool = True) -> dict[str, str]:
    """The stamps of a record's inputs. The recordings come last, and may be incomplete without `recordings`."""
    stored = record.get("read", {})
    if len(stored) == _MAX_LISTED and (recordings or not [*stored][-1].startswith("/")):
        with reads.untraced(), suppress(OSError, EOFError, ValueError, zlib.error):
            return stored | json.loads(gzip.decompress((folder / OVERFLOW).read_bytes()))
    return stored


def _changed(before: dict[str, Stamp]) -> dict[str, Stamp]:
    """The present stamps of the files that have changed."""
    now = {file: found for file, stamp in before.items() if not stamp.checksum and (found := Stamp.of(file))}
    now |= _stamps_now({file: stamp for file, stamp in before.items() if stamp.checksum})
    return {file: stamp for file, stamp in now.items() if not stamp.same_content(before[file])}


def _new_contents(now: dict[str, Stamp], before: dict[str, Stamp]) -> list[str]:
    """The files in `now` whose content is not in `before` under any path. Empty if `before` is empty."""
    if not before or now == before:
        return []
    by_checksum = {stamp.checksum: stamp for stamp in before.values()}
    by_time = {stamp[:2]: stamp for stamp in before.values()}
    return [
        file
        for file, stamp in now.items()
        if not any(map(stamp.same_content, (by_checksum.get(stamp.checksum), by_time.get(stamp[:2]))))
    ]


def _stamps_now(known: dict[str, Stamp | None], max_bytes: float = float("inf")) -> dict[str, Stamp]:
    """As `take_stamps`, but a step's file is not hashed if that step's record has its present stamp."""
    written = cache(lambda folder: written_files(find_record(Path(folder))))
    for file in known:
        folder, _, name = file.rpartition("/")
        if (stamp := written(folder).get(name)) and stamp[:2] == (Stamp.of(file) or Stamp(-1))[:2]:
            known[file] = stamp
    return take_stamps(Path(), known, max_bytes)


def _steps_files(files: Iterable[str]) -> dict[str, Stamp]:
    """All the files of the steps whose records are among `files`."""
    folders = [Path(file).parent for file in files if file.endswith(f"/{RECORD}")]
    return {
        f"{folder}/{name}": stamp for folder in folders for name, stamp in written_files(find_record(folder)).items()
    }


def _with_steps_files(files: set[str]) -> set[str]:
    """Replace each step.json with the files that its step wrote, since we cannot trace what Kaldi reads of them."""
    return {file for file in files | _steps_files(files).keys() if not file.endswith(f"/{RECORD}")}
