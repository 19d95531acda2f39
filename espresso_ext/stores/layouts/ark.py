"""Kaldi's archives of matrices, in any compression."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import checksum, digest
from espresso_ext.stores.layouts.base import ForeignStore
from espresso_ext.stores.layouts.notes import read_token_note

_MAX_BARE_BYTES = 1 << 30
_READ_OPTIONS = frozenset({"b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"})
"""Kaldi's options for reading. They change nothing here, and even with `p` a damaged matrix is an error."""


@contextmanager
def kaldi_reader(what: object) -> Iterator[Any]:
    """The kaldi_native_io module. Its failures in the block become errors about reading `what`."""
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
    """An scp file is read by its offsets. A bare archive has none, so it is read into memory."""

    def __init__(self, path: Path, is_scp: bool) -> None:
        self._places: dict[str, str] = {}
        self._matrices: dict[str, np.ndarray] = {}
        if is_scp:
            self._places = read_table(path, "utterance file:offset...")
            shapes = [(key, *matrix_shape(place, f"{path}, utterance {key}")) for key, place in self._places.items()]
        else:
            matrices = _read_archive(path)
            self._matrices, shapes = dict(matrices), [(key, len(matrix), matrix.shape[1]) for key, matrix in matrices]
        archives = {Path(re.sub(r":\d+(\[.*\])?$", "", place)) for place in self._places.values()} or {path}
        super().__init__(path, shapes, np.dtype(np.float32), [path, *archives])
        first, *others = (read_token_note(note_of(archive), archive) for archive in archives)
        if first and all(each == first for each in others) and first["width"] == self.width:
            self.dtype, self.source = np.dtype(first["dtype"]), first["source"]

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        matrix = read_matrix(self._places[utterance]) if self._places else self._matrices[utterance]
        return matrix.reshape(-1, self.width)[start:stop].astype(self.dtype)


def open_rspecifier(text: str) -> ArkStore | None:
    """Open what a Kaldi rspecifier such as `scp,p:feats.scp` or `ark:command |` names. None for any other text."""
    prefix, colon, source = text.partition(":")
    kinds = [word for word in prefix.split(",") if word not in _READ_OPTIONS]
    if not colon or kinds not in (["ark"], ["scp"]):
        return None
    source, is_scp = source.strip(), kinds == ["scp"]
    if source not in ("", "-") and not source.endswith("|"):
        if not Path(source).is_file():
            raise EspressoError(f"{text} names the file {source}, which is missing.", "Correct the path.")
        return ArkStore(Path(source), is_scp)
    # We run a command ourselves, because Kaldi's readers would miss its failure.
    with tempfile.NamedTemporaryFile(prefix=f"{kinds[0]}-") as copy:
        command = source.removesuffix("|") if source.endswith("|") else "cat"
        if status := subprocess.run(["bash", "-o", "pipefail", "-c", command], stdout=copy).returncode:
            raise EspressoError(f"the command of {text!r} failed with status {status}.", "See its message above.")
        store = ArkStore(Path(copy.name), is_scp)
        store.path, store.id = Path(text), digest([checksum(Path(copy.name)), is_scp and store.id])
    return store


def note_of(archive: Path) -> Path:
    """Kaldi's matrices hold floats, so a JSON file beside the archive says that they are tokens, and of what."""
    return Path(f"{archive}.json")


def matrix_shape(place: str, where: str) -> tuple[int, int]:
    with kaldi_reader(f"{place} ({where})") as kaldi:
        if place.endswith("]"):
            rows, columns = read_matrix(place).shape
            return rows, columns
        shape = kaldi.MatrixShape.read(checked_place(place))
        return shape.num_rows, shape.num_cols


def checked_place(place: str) -> str:
    """Refuse an scp entry that is a command, since Kaldi's readers would run it and miss its failure."""
    if place.rstrip().endswith("|") or place.strip() in ("", "-"):
        raise EspressoError(
            f"{place!r} is not of the form file:offset.", "Store a command's output first, as with copy-feats."
        )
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
    """Read the matrix at `file:offset`, which may be followed by a range in brackets."""
    with kaldi_reader(place) as kaldi:
        return kaldi.FloatMatrix.read(checked_place(place)).numpy().copy()


def write_header(file: IO[bytes], key: str, rows: int, columns: int) -> None:
    """Write the key and the binary header that come before a matrix's float32 rows."""
    file.write(f"{key} ".encode())
    sizes = (rows, columns) if rows else (0, 0)  # Kaldi allows an empty matrix only if it is 0 by 0.
    file.write(b"\0BFM " + b"".join(b"\4" + size.to_bytes(4, "little") for size in sizes))
