"""The interface of every store of features, tokens or alignments."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path

import numpy as np

from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.spec import FrameSpec

_PIECE_FRAMES = 1 << 14


class Store(Mapping[str, np.ndarray]):
    """A mapping from utterance id to a [frames, width] array. An utterance too short for a frame has no rows."""

    path: Path
    id: str
    dtype: np.dtype
    width: int
    source: dict
    """What the frames are: their `spec` and `precision`, or an alignment's tree.

    Alignments have a `frame_shift` here, and so have another tool's frames once theirs is known.
    """
    tsv: Tsv | None = None
    """The list of recordings that came with another tool's .npy files."""
    checks_on_read = False
    """Whether reading verifies the data, so that a full pass need not call `check_values` first."""
    _lengths: dict[str, int]

    @property
    def spec(self) -> FrameSpec:
        if "spec" not in self.source:
            raise EspressoError(f"{self.path} holds no features or tokens.", "Give the output of stage 3 or 5.")
        return FrameSpec.from_dict(self.source["spec"])

    @property
    def knows_frame_shift(self) -> bool:
        """False if the spec's frame shift is only the usual one, since another tool's files do not record theirs."""
        return "frame_shift" in self.source or not self.spec.is_foreign

    def lengths(self) -> dict[str, int]:
        """Each utterance's number of frames."""
        return dict(self._lengths)

    @abstractmethod
    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A copy of the rows. Unlike indexing, this keeps nothing mapped, so it suits a pass over a large store."""

    def read_checked(self, utterance: str, start: int, stop: int) -> np.ndarray:
        rows = self.read(utterance, start, stop)
        if not np.isfinite(rows).all():
            raise EspressoError(
                f"{self.path}, utterance {utterance}: the features hold NaN or infinity.",
                "Check its audio, and dump the features again.",
            )
        return rows

    def pieces(self, utterance: str) -> Iterator[np.ndarray]:
        """All the rows, checked for NaNs, in pieces of bounded size. There is at least one piece."""
        for start in count(0, _PIECE_FRAMES):
            piece = self.read_checked(utterance, start, start + _PIECE_FRAMES)
            yield piece
            if len(piece) < _PIECE_FRAMES:
                return

    def check_values(self) -> None:
        """Refuse damage or NaNs before any long work."""

    def __getitem__(self, utterance: str) -> np.ndarray:
        return self.read(utterance)

    def __iter__(self) -> Iterator[str]:
        return iter(self._lengths)

    def __len__(self) -> int:
        return len(self._lengths)


def read_rows(file: Path, header: int, dtype: np.dtype, width: int, rows: range) -> np.ndarray:
    """Read rows from a file that has a header of `header` bytes, followed by the rows."""
    offset = header + rows.start * width * dtype.itemsize
    return np.fromfile(file, dtype, len(rows) * width, offset=offset).reshape(len(rows), width)
