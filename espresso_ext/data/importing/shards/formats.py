"""Reading the rows of a shard, one at a time. The audio stays as the bytes of its file."""

import io
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from espresso_ext.data.importing.entries import AUDIO_NAME
from espresso_ext.data.importing.rows import json_rows
from espresso_ext.data.importing.shards.finding import audio_file
from espresso_ext.runtime.errors import EspressoError

Cells = dict[str, Any]
"""A row by column name. Audio is a dict of its `bytes` and its `path`, as in Hugging Face's datasets."""

_AUDIO_TYPE = re.compile(r"(large_)?binary|struct<.*\b(bytes: (large_)?binary|array: )")
_PARQUET_ROWS = 8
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


def parquet_rows(shard: Path) -> Iterator[Cells]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(shard, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            labels = _class_labels(file.schema_arrow.metadata or {})
            audio = {column.name for column in file.schema_arrow if _AUDIO_TYPE.match(str(column.type))}
            for batch in file.iter_batches(_PARQUET_ROWS, use_threads=False):
                for row in batch.to_pylist():
                    row |= {name: names.get(row[name]) for name, names in labels.items() if name in row}
                    yield row | {name: _parquet_audio(row[name]) for name in audio}
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise _damaged(shard, error) from None


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """`datasets` stores a ClassLabel column as numbers, and their names in the file's metadata."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        name: dict(enumerate(feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _parquet_audio(cell: Any) -> Cells:
    """Audio is stored as a file's bytes, as those bytes with a path, or decoded."""
    if not isinstance(cell, dict):
        return {"bytes": cell}
    if cell.get("array") and cell.get("sampling_rate"):
        samples = np.array(cell["array"], np.float32).T
        soundfile.write(wav := io.BytesIO(), samples, cell["sampling_rate"], "FLOAT", format="WAV")
        return {"bytes": wav.getvalue(), "path": cell.get("path")}
    return {"bytes": None} | cell


def webdataset_rows(shard: Path, audio_column: str | None) -> Iterator[Cells | str]:
    """Each sample's cells, or its problem. A column is a file's suffix, or a field of the sample's JSON file."""
    from webdataset.tariterators import group_by_keys

    with _open_tar(shard) as tar:
        files = (
            {"fname": member.name.removeprefix("./"), "data": tar.extractfile(member).read(), "__url__": ""}
            for member in tar
            if member.isfile() and not re.search(r"(^|/)(\.[^./]|__\w+__(/|$)|__MACOSX/)", member.name)
        )
        try:
            for sample in group_by_keys(files):
                yield _sample_cells(sample, audio_column)
        except ValueError as error:  # Two samples in a row have the same key.
            raise EspressoError(f"{shard}: {error.args[0].split(':')[0]} is there twice.", "Keep one.") from None


def _sample_cells(sample: dict[str, Any], audio_column: str | None) -> Cells | str:
    key, cells = sample["__key__"], Cells()
    for suffix, content in sample.items():
        try:
            if AUDIO_NAME.search(f".{suffix}") or suffix in ("audio", audio_column):
                cells[suffix] = {"bytes": content, "path": f"{key}.{suffix}"}
            elif suffix.endswith("json"):
                fields = json.loads(content)
                cells = (fields if isinstance(fields, dict) else {}) | cells
            elif isinstance(content, bytes):
                is_text = suffix.endswith(("txt", "text"))
                name = re.sub(r"\.(txt|text|cls)$", "", suffix)
                cells[name] = content.decode("utf-8-sig", "strict" if is_text else "replace")
        except ValueError as error:
            return f"{key}.{suffix} cannot be read ({error})"
    return {"key": key} | cells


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


@contextmanager
def _open_tar(file: Path) -> Iterator[Any]:
    """Open a tar that the block reads to its end. tarfile takes a missing or damaged header for that end."""
    try:
        with tarfile.open(file) as tar:
            yield tar
            rest = tar.fileobj.read(_BUFFER_BYTES)
            if not rest or any(rest):
                raise _damaged(file, f"expected a file or the end at byte {tar.offset}")
    except (tarfile.TarError, EOFError, OSError, zlib.error, RuntimeError) as error:
        raise _damaged(file, error) from None


def _damaged(file: Path, reason: object) -> EspressoError:
    detail = str(reason).partition("\n")[0].rstrip(".:")
    return EspressoError(f"{file} is truncated or damaged ({detail}).", "Restore the shard, or leave it out.")
