"""Our own store: sharded, memory-mapped arrays. docs/formats.md describes its files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import xxhash

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import (
    Fingerprint,
    check_version,
    checksum,
    digest,
    link_or_copy,
    read_json,
    replacing,
    write_json,
    write_lines,
)
from espresso_ext.runtime.output import Output, files_of_step, finished
from espresso_ext.runtime.ownership import add_to_ledger
from espresso_ext.runtime.stamps import Stamp
from espresso_ext.stores.base import Store, read_rows

VERSION = 2
"""Version 1 has no streams and no duration penalty."""
_CACHED_BYTES = 1 << 19
"""So much is still in the core's cache after it has been written, and is then hashed almost for free."""


class ArrayStore(Store):
    """Arrays are read-only views of the files. A shard's checksum is checked when it is first read."""

    checks_on_read = True

    def __init__(self, path: Path, what: str = "a store", stage: int | str = "3 or 5") -> None:
        header = read_json(finished(path, "store.json", what, stage))
        check_version(path / "store.json", header, VERSION)
        self.path, self._folder = path, path.absolute()
        self.id = Fingerprint(header["id"], files_of_step(path))
        self.width, self.source = header["width"], header["source"]
        self.dtype = np.dtype(header["dtype"])
        self._unchecked = {number: shard["xxh3"] for number, shard in enumerate(header["shards"])}

        self._firsts = np.cumsum([0, *(shard["utterances"] for shard in header["shards"])])
        try:
            utterances, self._frames = _read_index(path)
        except ValueError:
            raise self._damaged(path / "index.tsv") from None
        self._rows = dict(zip(utterances, count()))
        if not len(self._rows) == len(self._frames) == self._firsts[-1]:
            raise self._damaged(path / "index.tsv")
        self._starts = np.concatenate([[0], self._frames.cumsum()])
        for number, frames in enumerate(np.diff(self._starts[self._firsts])):
            file = _shard_file(path, number)
            if not file.exists() or file.stat().st_size != frames * self.width * self.dtype.itemsize:
                raise self._damaged(file)

    def lengths(self) -> dict[str, int]:
        return dict(zip(self._rows, self._frames.tolist(), strict=True))

    def __getitem__(self, utterance: str) -> np.ndarray:
        file, rows = self._find(utterance)
        if not rows:
            return np.empty((0, self.width), self.dtype)
        return _map(file, self.id).view(self.dtype).reshape(-1, self.width)[rows.start : rows.stop]

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        file, rows = self._find(utterance)
        return read_rows(file, 0, self.dtype, self.width, rows[start:stop])

    def check_values(self) -> None:
        """Verify the shards' checksums. There are no NaNs to look for, since our steps refuse to write them."""
        for shard in list(self._unchecked):
            self._checked(shard)

    def __contains__(self, utterance: object) -> bool:
        return utterance in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def _find(self, utterance: str) -> tuple[Path, range]:
        row = self._rows[utterance]
        shard = int(self._firsts.searchsorted(row, "right")) - 1
        first = int(self._starts[row] - self._starts[self._firsts[shard]])
        return self._checked(shard), range(first, first + int(self._frames[row]))

    def _checked(self, shard: int) -> Path:
        file, expected = _shard_file(self._folder, shard), self._unchecked.get(shard)
        if expected and checksum(file) != expected:
            raise self._damaged(_shard_file(self.path, shard))
        self._unchecked.pop(shard, None)
        return file

    def _damaged(self, file: Path) -> EspressoError:
        return EspressoError(
            f"{file} is missing or damaged.",
            f"Run the step that made {self.path} again. If it says up to date, delete this file first.",
        )


def _read_index(folder: Path) -> tuple[list[str], np.ndarray]:
    fields = (folder / "index.tsv").read_text(encoding="utf-8").replace("\n", "\t").split("\t")[:-1]
    return fields[::2], np.array(list(map(int, fields[1::2])), np.int64)


def _shard_file(folder: Path, shard: int) -> Path:
    return folder / f"{shard:05d}.bin"


@lru_cache(maxsize=128)  # Each map holds a file descriptor.
def _map(file: Path, store_id: str) -> np.ndarray:
    """Memory-map a shard. The store's id is in the cache's key, so a store that was remade is mapped afresh."""
    return np.asarray(np.memmap(file, np.uint8, mode="r"))


class StoreWriter:
    """Writes shards in any order and from any process, then joins them."""

    def __init__(self, folder: Path, dtype: str, width: int) -> None:
        self.folder, self.dtype, self.width = folder, np.dtype(dtype), width

    def has(self, shard: int) -> bool:
        """Whether the shard has been written to its end."""
        return self._note(shard).exists()

    def write(self, shard: int, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        with self.open(shard) as add:
            for utterance, array in arrays:
                add(utterance, array)

    @contextmanager
    def open(self, shard: int) -> Iterator[Callable[[str, np.ndarray], None]]:
        """Open a shard, and give a function that adds an utterance's rows, all at once or in consecutive pieces."""
        lengths, state = dict[str, int](), xxhash.xxh3_64()
        with replacing(_shard_file(self.folder, shard)) as temporary, temporary.open("wb") as file:

            def add(utterance: str, piece: np.ndarray) -> None:
                values = np.ascontiguousarray(piece, self.dtype).reshape(len(piece) * self.width).view(np.uint8).data
                for start in range(0, len(values), _CACHED_BYTES):
                    file.write(chunk := values[start : start + _CACHED_BYTES])
                    state.update(chunk)
                lengths[utterance] = lengths.get(utterance, 0) + len(piece)

            yield add
        write_json(self._note(shard), {"lengths": lengths, "xxh3": state.hexdigest()})

    def resume(self, out: Output) -> None:
        """Keep the intact shards of an interrupted run, or of a finished one that has been damaged since."""
        record = out.earlier()
        if record and out.is_intact(record, "store.json") and out.is_intact(record, "index.tsv"):
            (utterances, frames), first = _read_index(out.path), 0
            for shard, facts in enumerate(read_json(out.path / "store.json")["shards"]):
                rows, file = slice(first, first := first + facts["utterances"]), _shard_file(out.path, shard)
                if file.exists() and not self.has(shard):
                    link_or_copy(file, _shard_file(self.folder, shard))
                    lengths = dict(zip(utterances[rows], frames[rows].tolist(), strict=True))
                    write_json(self._note(shard), {"lengths": lengths, "xxh3": facts["xxh3"]})
        for unfinished in self.folder.glob(".*.bin"):
            unfinished.unlink()
        for note in self.folder.glob("." + "[0-9]" * 5 + ".json"):
            file = _shard_file(self.folder, int(note.stem[1:]))
            # After a power cut, a file that was renamed into place may yet be empty.
            if not (file.exists() and note.stat().st_size and checksum(file) == read_json(note)["xxh3"]):
                note.unlink()

    def finish(self, num_shards: int, source: dict) -> dict[str, int]:
        """Write the index and header, and return each utterance's frame count. `source` says what the frames are."""
        notes = [read_json(self._note(shard)) for shard in range(num_shards)]
        lengths = {utterance: frames for note in notes for utterance, frames in note["lengths"].items()}
        write_lines(self.folder / "index.tsv", (f"{utterance}\t{frames}" for utterance, frames in lengths.items()))
        header = {"version": VERSION, "id": digest([notes, source]), "dtype": self.dtype.str, "width": self.width}
        shards = [{"utterances": len(note["lengths"]), "xxh3": note["xxh3"]} for note in notes]
        write_json(self.folder / "store.json", header | {"source": source, "shards": shards})
        # The step's record takes these checksums, so the shards are not read again.
        files = {_shard_file(self.folder, shard): note["xxh3"] for shard, note in enumerate(notes)}
        stamps = {file.name: Stamp(file.stat().st_size, file.stat().st_mtime_ns, xxh3) for file, xxh3 in files.items()}
        add_to_ledger(self.folder, stamps)
        return lengths

    def _note(self, shard: int) -> Path:
        return self.folder / f".{shard:05d}.json"
