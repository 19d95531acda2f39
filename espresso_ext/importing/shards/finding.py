"""From the paths, folders and patterns that a user gives to a list of shards."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from braceexpand import braceexpand

from espresso_ext.importing.entries import AUDIO_NAME
from espresso_ext.importing.folder import walk
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import open_text
from espresso_ext.runtime.values import is_pattern

SHARD_NAME = re.compile(r"(?i)\.(parquet|tar|tgz|tar\.gz)$")
_SHAR_NAME = re.compile(r"(?P<field>[^.]+)(?P<number>\.\d+|)\.(tar|jsonl|jsonl\.gz)")
_DATA_NAME = re.compile(r"(?i)\.(csv|tsv|jsonl(\.gz)?|arrow|zip|tar\.(bz2|xz|zst))$")
_RANGE, _MAX_RANGE = re.compile(r"\{(-?\d{1,99})\.\.(-?\d{1,99})"), 1_000_000


def find_shards(paths: Sequence[Path]) -> list[Path]:
    """The shards in order, or [] if the paths are no dataset. A Shar shard is named by its cuts.

    A folder that has a wav.scp or any audio file is no dataset, whatever archives lie in it.
    """
    shards, others = [], []
    for path in (each for given in paths for each in _expand(given)):
        found = _in_folder(path) if path.is_dir() else list(filter(None, [_shard_of(path)]))
        shards += found
        others += [] if found else [path]
    if shards and others:
        if data := [str(each) for each in others if _may_be_data(each)]:
            raise EspressoError(f"these are not shards, as {shards[0]} is: {some(data)}.", "Give only shards.")
        warn(f"these are not Parquet files, tars or lhotse Shar, and are ignored: {some(map(str, others))}.")
    return list(dict.fromkeys(shards))


def is_shar(shard: Path) -> bool:
    return not SHARD_NAME.search(shard.name)


def audio_file(shard: Path) -> Path:
    """The file that holds a shard's audio."""
    return shard.with_name(re.sub(r"^cuts(.*)\.jsonl.*", r"recording\1.tar", shard.name)) if is_shar(shard) else shard


def _may_be_data(path: Path) -> bool:
    """Whether ignoring the path could lose recordings or transcripts, as ignoring a README does not."""
    if path.is_dir():
        return any(map(_may_be_data, walk(path, set())))
    return (
        path.name == "wav.scp"
        or bool(AUDIO_NAME.search(path.name) or _DATA_NAME.search(path.name))
        or not path.exists()
    )


def _expand(path: Path) -> Iterator[Path]:
    """As bash expands braces and globs, except that each alternative must match something."""
    if os.path.lexists(path) or not is_pattern(str(path)):
        yield path
        return
    for first, last in _RANGE.findall(str(path)):  # braceexpand would hold the whole range in memory.
        if (count := abs(int(last) - int(first)) + 1) > _MAX_RANGE:
            raise EspressoError(
                f"{path} has a range of {count:,} shards, and the limit is {_MAX_RANGE:,}.",
                "End the range at the last shard's number, or write * in its place.",
            )
    try:
        for pattern in braceexpand(str(path)):
            if not (found := sorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207  It may be absolute.
                raise EspressoError(f"{pattern} is missing.", f"Restore it, or correct the pattern {path}.")
            yield from map(Path, found)
    except ValueError:
        raise EspressoError(f"{path} has a brace that is not closed.", "Write it as in a-{000..009}.tar.") from None


def _in_folder(folder: Path) -> list[Path]:
    files = []
    for file in walk(folder, set()):
        if file.name == "wav.scp" or AUDIO_NAME.search(file.name):
            return []
        files.append(file)
    return list(filter(None, map(_shard_of, files)))


def _shard_of(file: Path) -> Path | None:
    """The shard to which a file belongs. All the fields of a Shar shard lead to its cuts."""
    if shar := _SHAR_NAME.fullmatch(file.name):
        names = (file.with_name(f"cuts{shar['number']}.jsonl{suffix}") for suffix in (".gz", ""))
        cuts = next(filter(Path.exists, names), None)
        if cuts and (audio_file(cuts).exists() or _has_shar_placeholder(cuts)):
            return cuts
        if shar["field"] == "recording" and shar["number"] and file.suffix == ".tar" and file.exists():
            raise EspressoError(f"{file} has no cuts{shar['number']}.jsonl.gz beside it.", "Restore the cuts.")
    return file if SHARD_NAME.search(file.name) else None


def _has_shar_placeholder(cuts: Path) -> bool:
    """Ordinary cuts have such names too. Theirs name audio files, where Shar's have a placeholder."""
    with open_text(cuts, errors="replace") as file:
        return re.search(r'type": ?"shar"', file.readline()) is not None
