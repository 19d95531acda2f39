"""Kaldi's archives of matrices, in any compression."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.layouts.base import ForeignStore

_MAX_BARE_BYTES = 1 << 30


@contextmanager
def kaldi_reader(what: object) -> Iterator[Any]:
    """The library, with its failures as ours."""
    import kaldi_native_io

    try:
        yield kaldi_native_io
    except (RuntimeError, MemoryError, UnicodeDecodeError) as error:
        cause = str(error).strip().splitlines()[-1].removeprefix("[E] ")[:200]
        raise EspressoError(
            f"cannot read {what}: {cause}",
            "Check that the file is whole. A relative path starts from the current folder.",
        ) from None


class ArkStore(ForeignStore):
    """An .scp file is read by its offsets. A bare .ark has none, so it is read whole."""

    def __init__(self, path: Path) -> None:
        self._places: dict[str, str] = {}
        self._matrices: dict[str, np.ndarray] = {}
        if path.suffix == ".scp":
            self._places = read_table(path, "utterance file:offset...")
            shapes = [(key, *matrix_shape(place, f"{path}, utterance {key}")) for key, place in self._places.items()]
        else:
            matrices = _read_archive(path)
            self._matrices, shapes = dict(matrices), [(key, len(matrix), matrix.shape[1]) for key, matrix in matrices]
        files = {Path(re.sub(r":\d+(\[.*\])?$", "", place)) for place in self._places.values()}
        super().__init__(path, shapes, np.dtype(np.float32), [path, *files])

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        matrix = read_matrix(self._places[utterance]) if self._places else self._matrices[utterance]
        return matrix.reshape(-1, self.width)[start:stop].copy()


def matrix_shape(place: str, where: str) -> tuple[int, int]:
    with kaldi_reader(f"{place} ({where})") as kaldi:
        if place.endswith("]"):
            rows, columns = read_matrix(place).shape
            return rows, columns
        shape = kaldi.MatrixShape.read(checked_place(place))
        return shape.num_rows, shape.num_cols


def checked_place(place: str) -> str:
    """Kaldi's readers would run a command, and miss its failure."""
    if place.rstrip().endswith("|") or place.strip() in ("", "-"):
        raise EspressoError(f"{place!r} is no file:offset.", "Store a command's output first, as with copy-feats.")
    return place


def _read_archive(path: Path) -> list[tuple[str, np.ndarray]]:
    if path.stat().st_size > _MAX_BARE_BYTES:
        raise EspressoError(f"{path} is too large to read whole.", "Give its .scp, or make one with copy-feats.")
    with kaldi_reader(path) as kaldi:
        reader = kaldi.SequentialFloatMatrixReader(f"ark:{path.absolute()}")
        matrices = [(key, matrix.copy()) for key, matrix in reader]
        if not reader._impl.close():  # A damaged matrix only ends the loop, and the public close() does not tell.
            raise RuntimeError(f"it is damaged after {len(matrices)} matrices.")
    return matrices


def read_matrix(place: str) -> np.ndarray:
    """`place` is `file:offset`, with a range or without."""
    with kaldi_reader(place) as kaldi:
        return kaldi.FloatMatrix.read(checked_place(place)).numpy().copy()


def write_header(file: IO[bytes], key: str, rows: int, columns: int) -> None:
    """What comes before a matrix's float32 rows."""
    file.write(f"{key} ".encode())
    sizes = (rows, columns) if rows else (0, 0)  # Kaldi's only empty matrix.
    file.write(b"\0BFM " + b"".join(b"\4" + size.to_bytes(4, "little") for size in sizes))
