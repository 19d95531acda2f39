"""Outlier frames. In Whisper's later layers, a few frames in a hundred are up to 70 times as large as the others.

They hold nearly all the variance, so a quantizer would spend its codes on them, and its error would describe only them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

OUTLIER_DISTANCE = 3
"""An outlier is this many times as far from the median frame as `_ORDINARY_SHARE` of the frames are at most."""
_ORDINARY_SHARE = 0.85
_HARMLESS_VARIANCE = 0.1
"""Far frames that hold no more than this share of the variance are treated like any others."""
_MEDIAN_FRAMES, _BLOCK_FRAMES = 2000, 1024


@dataclass(frozen=True)
class Outliers:
    """The frames that are further than `limit` from `centre`. Both are numpy arrays, or both are tensors."""

    centre: Any
    limit: Any

    @classmethod
    def find(cls, frames: np.ndarray) -> "Outliers | None":
        """None if these [N, D] frames have no outliers that matter."""
        centre = np.median(frames[:: -(-len(frames) // _MEDIAN_FRAMES)], 0)
        distances = _distances(frames, centre)
        limit, squares = OUTLIER_DISTANCE * np.quantile(distances, _ORDINARY_SHARE), np.square(distances)
        if limit > 0 and squares[distances > limit].sum() > _HARMLESS_VARIANCE * squares.sum():
            return cls(centre, np.array([limit], frames.dtype))
        return None

    def among(self, frames: np.ndarray) -> np.ndarray:
        """Whether each frame is an outlier."""
        return _distances(frames, self.centre) > self.limit

    def clip(self, frames: Any) -> Any:
        """The [..., D] frames, with each outlier moved towards the centre until it is at the limit."""
        offsets = frames - self.centre
        distances = (offsets**2).sum(-1)[..., None] ** 0.5
        return frames - offsets * (1 - self.limit / distances.clip(min=self.limit))


def clip_outliers(frames: np.ndarray) -> Outliers | None:
    """Clip a training sample in place. The outliers then get a few codes, which are nearest to them unclipped too."""
    if outliers := Outliers.find(frames):
        for block in _blocks(frames):
            block[:] = outliers.clip(block)
    return outliers


def _distances(frames: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.concatenate([np.linalg.norm(block - centre, axis=1) for block in _blocks(frames)], dtype=np.float64)


def _blocks(frames: np.ndarray) -> list[np.ndarray]:
    return np.split(frames, range(_BLOCK_FRAMES, len(frames), _BLOCK_FRAMES))
