"""Frames stacked in .npy files with a list of lengths: one file for wav2vec-U, shards for HuBERT and RepCodec."""

import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import numpy as np

from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.errors import EspressoError, reading, some
from espresso_ext.runtime.files import read_lines, replacing, write_lines
from espresso_ext.stores.base import read_rows
from espresso_ext.stores.layouts.base import ForeignStore

_SHARD = re.compile(r"(?:(.+)_)?(\d+)_(\d+)")
_LENGTHS = (".len", ".lengths")
_SLACK_FRAMES = 5
"""The frames by which a length may differ from what the tsv's samples imply, since front ends round differently."""


def load_npy(file: Path) -> np.memmap:
    if not file.exists():
        raise EspressoError(f"{file} is missing.", "Give a folder with all the files of the set.")
    with reading(f"{file} as a .npy array of numbers"):
        return np.lib.format.open_memmap(file, mode="r")


class NpyStore(ForeignStore):
    """Utterances take their names from the tsv's first column or, with no tsv, from their numbers."""

    def __init__(self, path: Path, files: list[Path], tsv: Tsv | None) -> None:
        self.tsv, self._files = tsv, [_Shard(file) for file in files]
        rows = [(shard, rows) for shard in self._files for rows in shard.utterances]
        if tsv:
            _check_against(tsv, path, [len(each) for _, each in rows])
        names = tsv.names if tsv else [f"{number:0{len(str(len(rows)))}d}" for number in range(len(rows))]
        self._index = dict(zip(names, rows, strict=True))
        shapes = ((name, len(each), shard.width) for name, (shard, each) in zip(names, rows, strict=True))
        super().__init__(path, shapes, self._files[0].dtype, files)

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        shard, rows = self._index[utterance]
        return read_rows(shard.file, shard.header, shard.dtype, self.width, rows[start:stop])


class _Shard:
    def __init__(self, file: Path) -> None:
        array = load_npy(file)
        if array.ndim != 2 or array.dtype.kind not in "fiu" or not array.flags.c_contiguous:
            raise EspressoError(
                f"{file} is {array.dtype} of shape {array.shape}.", "Save [frames, dim] numbers, row after row."
            )
        self.file, self.header, self.dtype, self.width = file, array.offset, array.dtype, array.shape[1]
        table = next(filter(Path.exists, map(file.with_suffix, _LENGTHS)), file.with_suffix(".len"))
        lengths = [len(array)] if not table.exists() and not _SHARD.fullmatch(file.stem) else _read_lengths(table)
        if sum(lengths) != len(array):
            raise EspressoError(
                f"{table} adds up to {sum(lengths)} frames, but {file.name} has {len(array)}.",
                "The dump was cut short, or the files are from different runs. Dump the features again.",
            )
        self.utterances = [range(end - length, end) for length, end in zip(lengths, accumulate(lengths), strict=True)]


def _read_lengths(file: Path) -> list[int]:
    lines = list(read_lines(file))
    for number, line in lines:
        if not line.isdecimal():
            raise EspressoError(
                f"{file}, line {number}: {line[:80]!r} is not a frame count.", "Write one count a line."
            )
    return [int(line) for _, line in lines]


def _check_against(tsv: Tsv, path: Path, lengths: list[int]) -> None:
    """Refuse a tsv of other audio. Rows are matched only by their order, so compare their count and their lengths."""
    remedy = "Give the tsv that the features were dumped from, and all their shards."
    if len(tsv.names) != len(lengths):
        raise EspressoError(f"{tsv.path} has {len(tsv.names)} utterances, but {path} has {len(lengths)}.", remedy)
    known = [row for row in zip(tsv.names, tsv.samples, lengths, strict=True) if row[1] and row[2]]
    if known:
        _, samples, frames = (np.array(column) for column in zip(*known, strict=True))
        hop = np.median((samples / frames)[frames >= np.median(frames)])
        # HuBERT's dumper loses a frame at each seam of a long recording, and `hop` is an estimate.
        for row in np.flatnonzero(
            abs(samples / hop - frames) > _SLACK_FRAMES + frames * (0.01 + 2 / np.median(frames))
        )[:1]:
            name, count, length = known[row]
            raise EspressoError(
                f"{tsv.path} gives {name} {count} samples, or about {count / hop:.0f} frames, but {path} has {length}.",
                remedy,
            )


def open_npy(path: Path) -> NpyStore | None:
    """Open one .npy file, a folder with one set of them, or `folder/split`. None if there is no such set."""
    if path.is_file() and path.suffix == ".npy":
        shard = _SHARD.fullmatch(path.stem)
        whole = not shard or shard[3] == "1"
        return NpyStore(path, [path], _find_tsv(path.parent, shard[1] if shard else path.stem) if whole else None)
    folder, sets = path if path.is_dir() else path.parent, dict[tuple[str, int], list[Path]]()
    for file in folder.glob("[!.]*.npy"):
        shard = _SHARD.fullmatch(file.stem)
        split, count = (shard[1] or "", int(shard[3])) if shard else (file.stem, 0)
        listed = shard or any(file.with_suffix(suffix).exists() for suffix in _LENGTHS)
        if listed and (folder == path or split == path.name):
            sets[split, count] = shard_files(folder, count, split) if shard else [file]
    if len(sets) > 1:
        names = some(sorted(files[0].name for files in sets.values()))
        raise EspressoError(f"{path} holds several sets of arrays: {names}.", f"Name one, as in {folder}/train.")
    return next((NpyStore(path, files, _find_tsv(folder, split)) for (split, _), files in sets.items()), None)


def shard_files(folder: Path, count: int, split: str = "") -> list[Path]:
    prefix = f"{split}_" if split else ""
    return [folder / f"{prefix}{rank}_{count}.npy" for rank in range(count)]


def _find_tsv(folder: Path, split: str | None) -> Tsv | None:
    found = [file for file in folder.glob("[!.]*.tsv") if not split or file.stem == split]
    return Tsv.read(found[0]) if len(found) == 1 else None


def write_npy(file: Path, arrays: Iterable[Iterable[np.ndarray]], dtype: np.dtype, width: int) -> list[int]:
    """Stack the utterances, which come in pieces, and write their .lengths. Each file appears only when complete."""
    lengths: list[int] = []
    with replacing(file) as temporary, temporary.open("wb") as opened:

        def write_header() -> None:
            """numpy pads the header, so it can be written again with the final number of rows."""
            header = {"descr": dtype.str, "fortran_order": False, "shape": (sum(lengths), width)}
            np.lib.format.write_array_header_1_0(opened, header)

        write_header()
        for pieces in arrays:
            lengths.append(
                sum(opened.write(piece.astype(dtype).tobytes()) for piece in pieces) // dtype.itemsize // width
            )
        opened.seek(0)
        write_header()
        file.unlink(missing_ok=True)  # An earlier array must never stand beside the new lengths.
        write_lines(file.with_suffix(".lengths"), lengths)
    return lengths
