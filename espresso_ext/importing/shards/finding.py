"""From the paths, folders and patterns that a user gives to a list of shards, each of which is whole."""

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
_TAR_END = bytes(1024)


def find_shards(paths: Sequence[Path]) -> list[Path]:
    """The shards in order, or [] if the paths are no dataset. A Shar shard is named by its cuts.

    A folder that has a wav.scp or any audio file is no dataset, whatever archives lie in it.
    """
    shards, others = list[Path](), list[Path]()
    for path in (each for given in paths for each in _expand(given)):
        files = list(walk(path, set())) if path.is_dir() else [path]
        found = [] if any(map(_is_audio, files)) else list(filter(None, map(_shard_of, files)))
        shards += found
        others += [] if found else files
    if shards and others:
        if data := [str(each) for each in others if _is_data(each)]:
            raise EspressoError(f"these are not shards, as {shards[0]} is: {some(data)}.", "Give only shards.")
        warn(f"these are not Parquet files, tars or lhotse Shar, and are ignored: {some(map(str, others))}.")
    return list(dict.fromkeys(shards))


def is_shar(shard: Path) -> bool:
    return not SHARD_NAME.search(shard.name)


def is_parquet(shard: Path) -> bool:
    return shard.suffix.lower() == ".parquet"


def audio_file(shard: Path) -> Path:
    """The file that holds a shard's audio."""
    return shard.with_name(re.sub(r"^cuts(.*)\.jsonl.*", r"recording\1.tar", shard.name)) if is_shar(shard) else shard


def check_ending(file: Path) -> None:
    """Refuse a shard's audio that is missing or cut short, without reading it. A compressed tar does not show that."""
    if not file.is_file():
        raise EspressoError(f"{file} is missing.", "Restore the shard, or correct the path.")
    with file.open("rb") as stream:
        head = stream.read(512)
        stream.seek(max(stream.seek(0, os.SEEK_END) - len(_TAR_END), 0))
        ending = stream.read()
    if head.startswith(b"version https://git-lfs"):
        raise EspressoError(f"{file} is only a Git LFS pointer.", "Fetch the data with `git lfs pull`.")
    is_plain_tar = head[257:262] == b"ustar"
    if (is_parquet(file) and not ending.endswith(b"PAR1")) or (is_plain_tar and ending != _TAR_END):
        raise damaged(file, "its end is missing")


def damaged(file: Path, reason: object) -> EspressoError:
    detail = str(reason).partition("\n")[0].rstrip(".:")
    return EspressoError(f"{file} is truncated or damaged ({detail}).", "Restore the shard, or leave it out.")


def _is_data(file: Path) -> bool:
    """Whether ignoring the file could lose recordings or transcripts, as ignoring a README does not."""
    return _is_audio(file) or bool(_DATA_NAME.search(file.name)) or not file.exists()


def _is_audio(file: Path) -> bool:
    return file.name == "wav.scp" or bool(AUDIO_NAME.search(file.name))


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


def _shard_of(file: Path) -> Path | None:
    """The shard to which a file belongs. All the fields of a Shar shard lead to its cuts."""
    if shar := _SHAR_NAME.fullmatch(file.name):
        names = (file.with_name(f"cuts{shar['number']}.jsonl{suffix}") for suffix in (".gz", ""))
        cuts = next(filter(Path.exists, names), None)
        if cuts and (audio_file(cuts).exists() or _has_shar_placeholder(cuts)):
            return cuts
        if file.name == f"recording{shar['number']}.tar" and file.exists():
            remedy = "Restore the cuts of this Shar. If it is a WebDataset, give it another name."
            raise EspressoError(f"{file} has no cuts{shar['number']}.jsonl.gz beside it.", remedy)
    return file if SHARD_NAME.search(file.name) else None


def _has_shar_placeholder(cuts: Path) -> bool:
    """Ordinary cuts have such names too. Theirs name audio files, where Shar's have a placeholder."""
    with open_text(cuts, errors="replace") as file:
        return re.search(r'type": ?"shar"', file.readline()) is not None
