"""`ArrayStore`: utterance id to a [frames, width] array, sharded and memory-mapped. See docs/formats.md."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash

from espresso_ext.errors import EspressoError
from espresso_ext.files import check_version, digest, read_json, replacing, write_json, write_lines
from espresso_ext.output import finished
from espresso_ext.spec import FrameSpec

VERSION = 1


class ArrayStore(Mapping[str, np.ndarray]):
    """Arrays are read-only views of the files. An utterance too short for a frame has no rows."""

    def __init__(self, path: Path, what: str = "a store", stage: int | str = "3 or 5") -> None:
        header = read_json(finished(path, "store.json", what, stage))
        check_version(path / "store.json", header, VERSION)
        self.path = path
        self.id: str = header["id"]
        self.dtype = np.dtype(header["dtype"])
        self.width: int = header["width"]
        self.source: dict = header["source"]
        self._index: dict[str, tuple[int, int, int]] = {}

        rows = (path / "index.tsv").read_text(encoding="utf-8").split("\n")[:-1]
        if len(rows) != sum(shard["utterances"] for shard in header["shards"]):
            raise self._damaged(path / "index.tsv")
        first = 0
        for number, shard in enumerate(header["shards"]):
            offset = 0
            for row in rows[first : first + shard["utterances"]]:
                utterance, frames = row.split("\t")
                self._index[utterance] = (number, offset, int(frames))
                offset += int(frames)
            first += shard["utterances"]
            file = _shard_file(path, number)
            if not file.exists() or file.stat().st_size != offset * self.width * self.dtype.itemsize:
                raise self._damaged(file)

    @property
    def spec(self) -> FrameSpec:
        if "spec" not in self.source:
            raise EspressoError(f"{self.path} holds no features or tokens.", "Give the output of stage 3 or 5.")
        return FrameSpec.from_dict(self.source["spec"])

    def lengths(self) -> dict[str, int]:
        return {utterance: frames for utterance, (_, _, frames) in self._index.items()}

    def __getitem__(self, utterance: str) -> np.ndarray:
        shard, offset, frames = self._index[utterance]
        if frames == 0:
            return np.empty((0, self.width), self.dtype)
        values = _map(_shard_file(self.path.absolute(), shard), self.id).view(self.dtype)
        return values.reshape(-1, self.width)[offset : offset + frames]

    def read(self, utterance: str) -> np.ndarray:
        """A copy of the array. A pass over a large store by this way leaves none of it mapped in memory."""
        shard, offset, frames = self._index[utterance]
        start = offset * self.width * self.dtype.itemsize
        values = np.fromfile(_shard_file(self.path, shard), self.dtype, frames * self.width, offset=start)
        return values.reshape(frames, self.width)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def _damaged(self, file: Path) -> EspressoError:
        return EspressoError(f"{file} is missing or has the wrong size.", f"Run the step that made {self.path} again.")


def open_store(path: str | os.PathLike[str]) -> ArrayStore:
    """Open a store of features, tokens or alignments as a mapping from utterance id to array."""
    return ArrayStore(Path(path))


def open_features(path: Path) -> ArrayStore:
    store = ArrayStore(path, "the features", 3)
    if store.spec.codes:
        raise EspressoError(f"{path} holds tokens, not features.", "Give the output of stage 3.")
    return store


def _shard_file(folder: Path, shard: int) -> Path:
    return folder / f"{shard:05d}.bin"


@lru_cache(maxsize=128)  # Each map holds a file descriptor.
def _map(file: Path, store_id: str) -> np.ndarray:
    """The store's id is part of the key, so that a store that was made again is mapped again."""
    return np.asarray(np.memmap(file, np.uint8, mode="r"))


class StoreWriter:
    """Writes shards in any order and from any process, then joins them."""

    def __init__(self, folder: Path, dtype: str, width: int) -> None:
        self.folder, self.dtype, self.width = folder, np.dtype(dtype), width

    def has(self, shard: int) -> bool:
        return self._note(shard).exists()

    def write(self, shard: int, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        lengths, state = {}, xxhash.xxh3_64()
        with replacing(_shard_file(self.folder, shard)) as temporary, temporary.open("wb") as file:
            for utterance, array in arrays:
                values = np.ascontiguousarray(array, self.dtype).reshape(len(array) * self.width).data
                file.write(values)
                state.update(values)
                lengths[utterance] = len(array)
        write_json(self._note(shard), {"lengths": lengths, "xxh3": state.hexdigest()})

    def finish(self, num_shards: int, source: dict) -> dict[str, int]:
        """Write the index and header, and return each utterance's frame count. `source` says what the frames are."""
        notes = [read_json(self._note(shard)) for shard in range(num_shards)]
        lengths = {utterance: frames for note in notes for utterance, frames in note["lengths"].items()}
        write_lines(self.folder / "index.tsv", (f"{utterance}\t{frames}" for utterance, frames in lengths.items()))
        header = {"version": VERSION, "id": digest([notes, source]), "dtype": self.dtype.str, "width": self.width}
        shards = [{"utterances": len(note["lengths"]), "xxh3": note["xxh3"]} for note in notes]
        write_json(self.folder / "store.json", header | {"source": source, "shards": shards})
        return lengths

    def _note(self, shard: int) -> Path:
        return self.folder / f".{shard:05d}.json"
