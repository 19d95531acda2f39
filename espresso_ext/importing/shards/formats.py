"""Reading the rows of a shard, one at a time. The audio stays as the bytes of its file."""

import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from espresso_ext.importing.entries import Reading
from espresso_ext.importing.rows import json_rows
from espresso_ext.importing.shards.finding import audio_file
from espresso_ext.importing.shards.tars import Samples
from espresso_ext.runtime.errors import EspressoError

Cells = dict[str, Any]
"""A row by column name. Audio is a dict of its `bytes` and its `path`, as in Hugging Face's datasets."""

_BUFFER_BYTES = 1 << 20
_TAR_END = bytes(2 * tarfile.BLOCKSIZE)


def check_ending(shard: Path) -> None:
    """Refuse a shard that is missing or cut short, without reading it. A compressed tar shows that only when read."""
    file = audio_file(shard)
    if not file.is_file():
        raise EspressoError(f"{file} is missing.", "Restore the shard, or correct the path.")
    with file.open("rb") as stream:
        head = stream.read(tarfile.BLOCKSIZE)
        stream.seek(max(stream.seek(0, os.SEEK_END) - len(_TAR_END), 0))
        ending = stream.read()
    if head.startswith(b"version https://git-lfs"):
        raise EspressoError(f"{file} is only a Git LFS pointer.", "Fetch the data with `git lfs pull`.")
    is_plain_tar = head[257:262] == b"ustar"
    if (is_parquet(file) and not ending.endswith(b"PAR1")) or (is_plain_tar and ending != _TAR_END):
        raise _damaged(file, "its end is missing")


def is_parquet(shard: Path) -> bool:
    return shard.suffix.lower() == ".parquet"


def parquet_rows(shard: Path, reading: Reading) -> Iterator[Cells]:
    import pyarrow.parquet

    from espresso_ext.importing.shards import parquet

    try:
        with pyarrow.parquet.ParquetFile(shard, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield from parquet.rows(file, reading)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise _damaged(shard, error) from None


def webdataset_rows(shard: Path, reading: Reading) -> Iterator[Cells | str]:
    with _open_tar(shard) as tar:
        samples = Samples(shard, tar, reading.columns.get("audio"))
        _check_end(shard, tar)
        yield from samples


def shar_rows(cuts: Path) -> Iterator[tuple[Cells, Cells]]:
    """Each cut, with its audio."""
    from lhotse.shar.readers.tar import iterate_tarfile_pairwise

    recordings = audio_file(cuts)
    with _open_tar(recordings) as tar:
        for row, members in zip_longest(json_rows(cuts), iterate_tarfile_pairwise(tar)):
            if not (row and members):
                raise _damaged(recordings if row else cuts, f"it has fewer entries than {cuts if row else recordings}")
            (where, cut), ((content, name), _) = row, members
            if isinstance(cut, str) or Path(str(cut.get("id"))) != name.with_suffix(""):
                raise EspressoError(f"{where}: expected the cut of {name} in {recordings}.", "Export the Shar again.")
            yield cut, {"bytes": content, "path": str(name)}
        _check_end(recordings, tar)


@contextmanager
def _open_tar(file: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(file) as tar:
            yield tar
    except (tarfile.TarError, EOFError, OSError, zlib.error, RuntimeError) as error:
        raise _damaged(file, error) from None


def _check_end(file: Path, tar: Any) -> None:
    """Check a tar that has just been read to its end. tarfile takes a missing or damaged header for that end."""
    rest = tar.fileobj.read(_BUFFER_BYTES)
    if not rest or any(rest):
        raise _damaged(file, f"expected a file or the end at byte {tar.offset}")


def _damaged(file: Path, reason: object) -> EspressoError:
    detail = str(reason).partition("\n")[0].rstrip(".:")
    return EspressoError(f"{file} is truncated or damaged ({detail}).", "Restore the shard, or leave it out.")
