"""Reading, writing and fingerprinting files."""

import gzip
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import xxhash

from espresso_ext.runtime.errors import EspressoError, reading

MAX_LINE = 50_000_000
"""The limit on a line's characters. The spk2utt line of a speaker with a million utterances is half as long."""


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    return ((number, stripped) for number, line in enumerate(raw_lines(path), 1) if (stripped := line.strip()))


def raw_lines(path: Path) -> Iterator[str]:
    """Every line of a UTF-8 file, which may be gzipped. A BOM is dropped, and CRLF is read as LF."""
    with open_text(path, errors="surrogateescape") as file, reading(path):
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
                raise EspressoError(
                    f"{path}, line {number}: not UTF-8 text: it holds NUL, or bytes of another encoding.",
                    "Save the file as UTF-8. If it is compressed with anything but gzip, unpack it.",
                )
            if len(line) > MAX_LINE:
                raise EspressoError(
                    f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters.",
                    "Give a text file with one record a line.",
                )
            yield line


def open_text(path: Path, errors: str = "strict") -> TextIO:
    """Open a UTF-8 file for reading, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors=errors)


def is_unprintable(text: str) -> bool:
    """Whether the text has a control character or a stray BOM. The joiners of Persian and Indic scripts are fine."""
    return re.search(r"[\x00-\x1f\x7f-\x9f\ufeff]", text) is not None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` only if the block succeeds.

    It replaces whatever is there, so it is for work folders and caches. Elsewhere, use `ownership.publishing`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")  # Some writers choose the format by the suffix.
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[object]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def visible_files(folder: Path) -> list[str]:
    """The relative paths of the files below a folder, without those that are hidden or in a hidden folder."""
    found = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return [str(name) for name in found if not any(part.startswith(".") for part in name.parts)]


def link_or_copy(file: Path, copy: Path) -> None:
    """Make a hard link, or a copy if the disk allows none. Steps never write into a file, so the link stays valid."""
    with replacing(copy) as temporary:
        try:
            os.link(file.resolve(), temporary)
        except OSError:
            shutil.copyfile(file, temporary)


def write_json(path: Path, value: object) -> None:
    # A path that is not UTF-8 holds surrogates, which are written as JSON escapes.
    write_lines(path, [json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()])


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(path.read_bytes(), **options)
    except ValueError as error:
        raise EspressoError(f"{path} is not valid JSON: {error}.", "Restore the file, or make it again.") from None


def check_version(path: object, stored: dict[str, Any], newest: int) -> None:
    """Refuse a file that a later release has written."""
    if stored.get("version") not in range(1, newest + 1):
        raise EspressoError(
            f"{path} has format version {stored.get('version')}, and this release reads up to {newest}.",
            "Upgrade espresso-ext.",
        )


def absolute(file: str | Path) -> str:
    """The absolute path without any `..`. Links are not followed, since a link may be pointed elsewhere."""
    return os.path.abspath(file)  # noqa: PTH100


class Fingerprint(str):
    """A hash, with the absolute paths of the files that it stands for. A step that has it as an input records them.

    Recordings are kept apart from the other files, because they do not move with a work dir.
    """

    files: set[str]
    recordings: set[str]

    def __new__(
        cls, value: str, files: Iterable[str | Path] = (), recordings: Iterable[str | Path] = ()
    ) -> "Fingerprint":
        """If `value` is a Fingerprint already, it keeps its files. A file that does not exist is passed over later."""
        self = super().__new__(cls, value)
        self.files, self.recordings = set(map(absolute, files)), set(map(absolute, recordings))
        if isinstance(value, Fingerprint):
            self.files |= value.files
            self.recordings |= value.recordings
        return self


def digest(value: object, files: Iterable[str | Path] = ()) -> str:
    """A fingerprint of anything that JSON can hold, which was read from `files`.

    That of a list also stands for the files of the fingerprints that are its items. One without any files is a
    plain string, which may be stored in a checkpoint.
    """
    fingerprint = Fingerprint(xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode()), files)
    for item in value if isinstance(value, list) else ():
        if isinstance(item, Fingerprint):
            fingerprint.files |= item.files
            fingerprint.recordings |= item.recordings
    return fingerprint if fingerprint.files or fingerprint.recordings else str(fingerprint)


def checksum(path: Path) -> str:
    """The file's XXH3, as `xxhsum -H3` gives it."""
    return str(digest_files(path, end=b""))


def digest_files(*paths: Path, end: bytes = b"\0") -> str:
    """A fingerprint of the files' contents, wherever they lie."""
    state = xxhash.xxh3_64()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                state.update(block)
        state.update(end)
    return Fingerprint(state.hexdigest(), paths)


def require(path: Path, what: str, stage: int | str) -> Path:
    """`path`, if it exists. Otherwise the error says that `stage` makes `what`."""
    if path.parent.is_file():
        raise EspressoError(f"{path.parent} is a file.", f"Give the folder of {what}, and check the arguments' order.")
    if not path.exists():
        raise EspressoError(f"{path} is missing.", f"Stage {stage} makes {what}: run it first, or correct the path.")
    return path
