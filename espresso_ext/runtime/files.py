"""Reading, writing and fingerprinting files."""

import gzip
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import xxhash

from espresso_ext.runtime.errors import EspressoError

MAX_LINE = 50_000_000
"""Characters. The spk2utt line of a speaker with a million utterances has about half as many."""


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    return ((number, stripped) for number, line in enumerate(raw_lines(path), 1) if (stripped := line.strip()))


def raw_lines(path: Path) -> Iterator[str]:
    """Every line, plain or from .gz. A BOM and CRLF make no difference."""
    try:
        with open_text(path, errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if not line.isascii() and re.search("[\udc80-\udcff]", line):
                    raise EspressoError(f"{path}, line {number}: not UTF-8 text.", "Save the file as UTF-8.")
                if len(line) > MAX_LINE:
                    raise EspressoError(
                        f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters.",
                        "Give a text file with one record a line.",
                    )
                yield line
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise EspressoError(f"cannot read {path}: {error}.", "Restore the file.") from None


def open_text(path: Path, errors: str = "strict") -> TextIO:
    """To read, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors=errors)


def is_unprintable(text: str) -> bool:
    """Control characters and stray BOMs count. The joiners that Persian and Indic scripts need do not."""
    return re.search(r"[\x00-\x1f\x7f-\x9f\ufeff]", text) is not None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")  # Some writers go by the suffix.
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[object]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def link_or_copy(file: Path, copy: Path) -> None:
    """A hard link takes no space. Steps replace their files and never write into them, so it stays as it is."""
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
    if stored.get("version") not in range(1, newest + 1):
        raise EspressoError(
            f"{path} has format version {stored.get('version')}, and this release reads up to {newest}.",
            "Upgrade espresso-ext.",
        )


def digest(value: object) -> str:
    """A fingerprint of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def checksum(path: Path) -> str:
    """The file's XXH3, as `xxhsum -H3` gives it."""
    return digest_files(path, end=b"")


def digest_files(*paths: Path, end: bytes = b"\0") -> str:
    """A fingerprint of the files' contents, wherever they lie."""
    state = xxhash.xxh3_64()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                state.update(block)
        state.update(end)
    return state.hexdigest()


def require(path: Path, what: str, stage: int | str) -> Path:
    if path.parent.is_file():
        raise EspressoError(f"{path.parent} is a file.", f"Give the folder of {what}, and check the arguments' order.")
    if not path.exists():
        raise EspressoError(f"{path} is missing.", f"Stage {stage} makes {what}: run it first, or correct the path.")
    return path
