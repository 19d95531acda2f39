"""The files of a step's inputs: storing them with its record, and finding those that have changed since."""

import gzip
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from espresso_ext.runtime.errors import some
from espresso_ext.runtime.files import Fingerprint, absolute, digest, replacing
from espresso_ext.runtime.records import Record, find_record, written_files
from espresso_ext.runtime.stamps import Stamp, take_stamps

OVERFLOW = ".read.json.gz"
"""Holds the inputs after the first `_MAX_LISTED`, so that step.json stays small."""
RUN_AGAIN = "Run the recipe again with the same options: it redoes only what the change affects."
_MAX_LISTED = 200
_MAX_HASHED_BYTES = 4 << 30
"""Inputs beyond this many bytes are known by size and time alone, so that a large corpus is not read twice."""


@dataclass(frozen=True)
class InputFiles:
    """The files of a step's inputs, by absolute path, with their stamps."""

    files: dict[str, Stamp]
    recordings: dict[str, Stamp]

    @classmethod
    def recorded(cls, folder: Path) -> "InputFiles":
        """The files as they were when the step in `folder` ran."""
        record, inputs = find_record(folder), cls({}, {})
        for name, stamp in _listed(folder, record).items():
            if name.startswith("/"):
                inputs.recordings[name] = Stamp.parse(stamp)
            else:  # A file has moved with the step's folder, or has stayed where it was.
                moved = absolute(folder / name)
                file = moved if Path(moved).exists() else absolute(f"{record['folder']}/{name}")
                inputs.files[file] = Stamp.parse(stamp)
        return inputs

    @classmethod
    def present(cls, declared: Fingerprint, earlier: Iterable["InputFiles"]) -> "InputFiles":
        """The declared files as they are now. One whose earlier stamp still fits is not hashed again."""
        known = {file: stamp for each in earlier for file, stamp in (each.files | each.recordings).items()}
        groups = (declared.files - declared.recordings, declared.recordings)
        return cls(*(_stamps_now({file: known.get(file) for file in each}, _MAX_HASHED_BYTES) for each in groups))

    def changed_since(self, earlier: "InputFiles") -> list[str]:
        """The files whose content has changed. One at a new path has not, if `earlier` has its content elsewhere."""
        before = earlier.contents()
        by_checksum = {stamp.checksum: stamp for stamp in before.values()}
        by_time = {stamp[:2]: stamp for stamp in before.values()}
        changed = []
        for file, now in self.contents().items():
            stamps = [before[file]] if file in before else [by_checksum.get(now.checksum), by_time.get(now[:2])]
            if not any(map(now.same_content, stamps)):
                changed.append(file)
        return sorted(changed)

    def contents(self) -> dict[str, Stamp]:
        """All files except wav.scp, which changes when the corpus moves. Its recordings are compared instead."""
        return {file: stamp for file, stamp in self.files.items() if not file.endswith("/wav.scp")} | self.recordings

    def fingerprint(self) -> str:
        """A fingerprint of the files' contents, wherever they lie."""
        return digest(sorted((stamp.size, stamp.checksum) for stamp in self.contents().values()))

    def store(self, folder: Path, overflow_dir: Path) -> Record:
        """The fields for the record of the step in `folder`. What does not fit there is written to `overflow_dir`."""
        if not self.files and not self.recordings:  # A saved tokenizer is then shared without a path of this machine.
            return {"read": {}}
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
    inputs = InputFiles.recorded(folder)
    return list(map(Path, _changed(inputs.files | inputs.recordings)))


def steps_behind(folders: Iterable[Path]) -> list[Path]:
    """The finished steps among `folders`, and all that led to them, as absolute paths. Each follows those it read."""
    seen, steps = set(), []

    def visit(folder: Path) -> None:
        if folder not in seen and find_record(folder):
            seen.add(folder)
            for earlier in dict.fromkeys(Path(file).parent for file in InputFiles.recorded(folder).files):
                visit(earlier)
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
        with suppress(OSError, EOFError, ValueError, zlib.error):
            return stored | json.loads(gzip.decompress((folder / OVERFLOW).read_bytes()))
    return stored


def _changed(before: dict[str, Stamp]) -> list[str]:
    """The files that still exist, and have other content than their stamps say."""
    return [file for file, now in _stamps_now(before, 0).items() if not now.same_content(before[file])]


def _stamps_now(earlier: Mapping[str, Stamp | None], max_bytes: float) -> dict[str, Stamp]:
    """As `take_stamps`, but `max_bytes` limits only the files that have never been hashed.

    A step's file is not hashed if that step's record has its present stamp.
    """
    written, known = cache(lambda folder: written_files(find_record(Path(folder)))), dict(earlier)
    for file in known:
        folder, _, name = file.rpartition("/")
        if (stamp := written(folder).get(name)) and stamp[:2] == (Stamp.of(file) or Stamp(-1))[:2]:
            known[file] = stamp
    hashed = {file: stamp for file, stamp in known.items() if stamp and stamp.checksum}
    others = {file: stamp for file, stamp in known.items() if file not in hashed}
    return take_stamps(Path(), hashed) | take_stamps(Path(), others, max_bytes)
