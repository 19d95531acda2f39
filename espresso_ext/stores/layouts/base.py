"""What the stores in other tools' layouts share."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, is_unprintable
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import FrameSpec

MAX_CODES = 1 << 20
"""The largest codebook of another tool's tokens."""


class ForeignStore(Store):
    """Another tool's files, which do not name their encoder. The id is made from their sizes and modification times."""

    def __init__(
        self,
        path: Path,
        shapes: Iterable[tuple[str, int, int]],
        dtype: np.dtype,
        files: Iterable[Path],
        frame_shift: float | None = None,
    ) -> None:
        """`shapes` has each utterance's id, frames and width."""
        self.path, self.dtype, self._lengths = path, dtype, dict[str, int]()
        widths: dict[int, str] = {}
        for utterance, frames, width in shapes:
            if utterance in self._lengths or is_unprintable(utterance):
                raise EspressoError(f"{path}: the name {utterance!r} is there twice, or unprintable.", "Rename it.")
            self._lengths[utterance] = frames
            if frames:
                widths.setdefault(width, utterance)
        if not widths:
            raise EspressoError(f"{path} has no frames.", "Write it again.")
        if len(widths) > 1:
            found = some(f"{width} (utterance {utterance})" for width, utterance in widths.items())
            remedy = "Give all the same settings. Write codes as [frames][codebooks], and not as [codebooks][frames]."
            raise EspressoError(f"{path} mixes the dimensions {found}.", remedy)
        [self.width] = widths
        self.source = {"spec": FrameSpec.foreign(self.width, frame_shift).to_dict()}
        files = sorted(filter(Path.exists, set(files)))
        statuses = [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, files)]
        self.id = digest([list(self._lengths.items()), statuses], files)

    def check_values(self) -> None:
        for utterance in self:
            for _ in self.pieces(utterance):
                pass
