"""The rows of a Parquet file as Python's values, with its audio as the bytes of a file."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile
from pyarrow.parquet import ParquetFile

from espresso_ext.data.audio import HeldFile
from espresso_ext.importing.cells import Cells, Stored
from espresso_ext.importing.columns import match_columns
from espresso_ext.importing.entries import Reading
from espresso_ext.importing.shards.finding import damaged

_AUDIO_TYPE = re.compile(r"(\w*list<\w+: )?((large_)?binary|struct<.*\b(bytes: (large_)?binary|array: ))")
_WHOLE_SAMPLES = re.compile(r"\barray: (?:\w*list<\w+: )+(u?int\d+)")
_SUBTYPES = {"float32": "FLOAT", "int16": "PCM_16", "int32": "PCM_32"}
_BATCH_ROWS = 8


def parquet_rows(shard: Path, reading: Reading) -> Iterator[Cells]:
    try:
        with ParquetFile(shard, buffer_size=1 << 20, pre_buffer=False) as file:
            schema = file.schema_arrow
            labels = _class_labels(schema.metadata or {})
            roles = match_columns(schema.names, reading)
            texts = {name for role, names in roles.items() if role != "audio" for name in names}
            audio = {each.name: str(each.type) for each in schema if _AUDIO_TYPE.match(str(each.type))}
            encoded = [name for name in texts if audio.pop(name, "").endswith("binary")]  # Text may be stored as bytes.
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in python_rows(batch):
                    row |= {name: row[name].decode() for name in encoded if isinstance(row[name], bytes)}
                    row |= {name: names.get(row[name]) for name, names in labels.items() if name in row}
                    yield row | {name: _audio(row[name], kind) for name, kind in audio.items()}
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(shard, error) from None


def python_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = [column.cast(_plain_type(column.type), safe=False) for column in batch.columns]
    return pa.record_batch(columns, batch.schema.names).to_pylist() if columns else [{}] * len(batch)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """A type whose every value Python can hold. Its times have no nanoseconds, and its years end at 9999."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pa.string()
    if pa.types.is_time64(kind):
        return pa.time64("us")
    if pa.types.is_duration(kind):
        return pa.duration("us")
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if is_list and (items := _plain_type(kind.value_type)) != kind.value_type:
        return pa.large_list(items)
    return kind


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """`datasets` stores a ClassLabel column as numbers, and their names in the file's metadata."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        name: dict(enumerate(feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _audio(cell: Any, kind: str) -> Stored:
    """Audio is stored as a file's bytes, as those bytes with a path, or decoded."""
    if isinstance(cell, list):
        if len(cell) > 1:
            return Stored(problem=f"it holds a list of {len(cell)} recordings. Give each its own row")
        cell = cell[0] if cell else None
    cell = cell if isinstance(cell, dict) else {"bytes": cell}
    content, path = cell.get("bytes"), cell.get("path") or ""
    if content or not cell.get("array"):
        return Stored(HeldFile(content) if content else None, path)
    if (cell.get("sampling_rate") or 0) <= 0:
        return Stored(problem="its samples have no sampling_rate. Add that field beside `array`")
    dtype = whole[1] if (whole := _WHOLE_SAMPLES.search(kind)) else "float32"
    if not (subtype := _SUBTYPES.get(dtype)):
        return Stored(problem=f"its samples are {dtype}, of no known scale. Store int16, or floats from -1 to 1")
    try:
        samples = np.array(cell["array"], dtype)
        samples = samples.T if len(samples) < samples.shape[-1] else samples  # The shorter axis is the channels.
        soundfile.write(wav := io.BytesIO(), samples, int(cell["sampling_rate"]), subtype, format="WAV")
    except (ValueError, TypeError, soundfile.LibsndfileError):
        return Stored(problem="its `array` is not a list of samples, or one such list for each channel")
    return Stored(HeldFile(wav.getvalue()), path)
