"""Stores: utterance id to a [frames, width] array. Ours is sharded and memory-mapped. See docs/formats.md."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import xxhash

from espresso_ext.errors import EspressoError
from espresso_ext.files import check_version, digest, read_json, replacing, write_json, write_lines
from espresso_ext.output import finished
from espresso_ext.spec import FrameSpec

VERSION = 1
_PIECE_FRAMES = 1 << 14


class Store(Mapping[str, np.ndarray]):
    """An utterance too short for a frame has no rows."""

    path: Path
    id: str
    dtype: np.dtype
    width: int
    source: dict
    """What the frames are: their `spec` and `precision`, or an alignment's tree."""

    @property
    def spec(self) -> FrameSpec:
        if "spec" not in self.source:
            raise EspressoError(f"{self.path} holds no features or tokens.", "Give the output of stage 3 or 5.")
        return FrameSpec.from_dict(self.source["spec"])

    @abstractmethod
    def lengths(self) -> dict[str, int]: ...

    @abstractmethod
    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A copy of the rows. A pass over a large store by this way leaves none of it in memory."""

    def read_checked(self, utterance: str, start: int, stop: int) -> np.ndarray:
        rows = self.read(utterance, start, stop)
        if not np.isfinite(rows).all():
            raise EspressoError(
                f"{self.path}, utterance {utterance}: the features hold NaN or infinity.",
                "Check its audio, and dump the features again.",
            )
        return rows

    def pieces(self, utterance: str) -> Iterator[np.ndarray]:
        """All the rows, checked, a bounded number at a time. There is at least one piece."""
        for start in count(0, _PIECE_FRAMES):
            piece = self.read_checked(utterance, start, start + _PIECE_FRAMES)
            yield piece
            if len(piece) < _PIECE_FRAMES:
                return

    def check_values(self) -> None:
        """Refuse NaNs before any long work. Our own steps refuse to write them, so only foreign stores are read."""


class ArrayStore(Store):
    """Arrays are read-only views of the files."""

    def __init__(self, path: Path, what: str = "a store", stage: int | str = "3 or 5") -> None:
        header = read_json(finished(path, "store.json", what, stage))
        check_version(path / "store.json", header, VERSION)
        self.path = path
        self.id, self.width, self.source = header["id"], header["width"], header["source"]
        self.dtype = np.dtype(header["dtype"])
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

    def lengths(self) -> dict[str, int]:
        return {utterance: frames for utterance, (_, _, frames) in self._index.items()}

    def __getitem__(self, utterance: str) -> np.ndarray:
        shard, offset, frames = self._index[utterance]
        if frames == 0:
            return np.empty((0, self.width), self.dtype)
        values = _map(_shard_file(self.path.absolute(), shard), self.id).view(self.dtype)
        return values.reshape(-1, self.width)[offset : offset + frames]

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        shard, offset, frames = self._index[utterance]
        rows = range(offset, offset + frames)[start:stop]
        return read_rows(_shard_file(self.path, shard), 0, self.dtype, self.width, rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def _damaged(self, file: Path) -> EspressoError:
        return EspressoError(f"{file} is missing or has the wrong size.", f"Run the step that made {self.path} again.")


def open_store(path: str | os.PathLike[str]) -> Store:
    """Open features, tokens or alignments as a mapping from utterance id to array.

    `path` is a step's folder, or another tool's .npy file, folder of .npy shards, .scp, .ark or lhotse cuts.
    """
    return open_any(Path(path), "a store", "3 or 5")


def open_features(path: Path) -> Store:
    store = open_any(path, "the features", 3)
    if store.dtype.kind != "f":
        raise EspressoError(f"{path} holds tokens or labels, not features.", "Give the output of stage 3.")
    return store


def open_any(path: Path, what: str, stage: int | str) -> Store:
    """`what` and `stage` are for the message if there is nothing there."""
    from espresso_ext.layouts import open_foreign

    foreign = None if (path / "store.json").exists() else open_foreign(path)
    return ArrayStore(path, what, stage) if foreign is None else foreign


def read_rows(file: Path, header: int, dtype: np.dtype, width: int, rows: range) -> np.ndarray:
    """From a file that has `header` bytes and then row after row."""
    offset = header + rows.start * width * dtype.itemsize
    return np.fromfile(file, dtype, len(rows) * width, offset=offset).reshape(len(rows), width)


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

    def write(self, shard: int, arrays: Iterable[tuple[str, np.ndarray | Iterable[np.ndarray]]]) -> None:
        """An utterance's array may come in pieces."""
        lengths, state = {}, xxhash.xxh3_64()
        with replacing(_shard_file(self.folder, shard)) as temporary, temporary.open("wb") as file:
            for utterance, pieces in arrays:
                lengths[utterance] = 0
                for piece in [pieces] if isinstance(pieces, np.ndarray) else pieces:
                    values = np.ascontiguousarray(piece, self.dtype).reshape(len(piece) * self.width).data
                    file.write(values)
                    state.update(values)
                    lengths[utterance] += len(piece)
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
