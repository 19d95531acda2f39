"""Bringing tokens of any frame rate to 20 ms, so that one network, with the same settings, suits them all."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import is_unnamed
from espresso_ext.stores.layouts.base import ForeignStore
from espresso_ext.stores.spec import FrameSpec

NETWORK_SHIFT = 0.02
_POSITIONS = 8
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Resampling:
    """A slow token is repeated. Fast tokens are put side by side, as further codebooks, so that none is lost.

    One more codebook holds the position within its token at which each frame begins, in eighths. The network learns an
    embedding of it, which tells the copies of a repeated token apart.
    """

    step: float
    """The number of tokens in 20 ms."""
    positions: int

    @classmethod
    def of(cls, spec: FrameSpec) -> "Resampling | None":
        """None for features, for tokens at 20 ms, and for our own tokens at any multiple of 10 ms."""
        step, labels = NETWORK_SHIFT / spec.frame_shift, spec.frame_shift / FRAME_SHIFT
        is_multiple = math.isclose(labels, round(labels))
        if not spec.codes or math.isclose(step, 1) or (is_multiple and not is_unnamed(spec.codes)):
            return None
        return cls(step, min(_POSITIONS, spec.codes.codebook_size))

    @property
    def tokens_per_frame(self) -> int:
        return math.ceil(self.step - _ROUNDING)

    def length(self, tokens: int) -> int:
        return math.ceil(tokens / self.step - _ROUNDING)

    def __call__(self, codes: np.ndarray, frames: int | None = None) -> np.ndarray:
        """[T, C] codes as [frames, C * tokens_per_frame + 1]. Past the end, the last token is repeated."""
        starts = np.arange(self.length(len(codes)) if frames is None else frames) * self.step + _ROUNDING
        tokens = [codes.take(starts.astype(int) + each, 0, mode="clip") for each in range(self.tokens_per_frame)]
        return np.column_stack([*tokens, (starts % 1 * self.positions).astype(codes.dtype)])


class ResampledTokens(ForeignStore):
    """Tokens as the network takes them. `seconds` has the length to cut or pad an utterance to, where it is known."""

    def __init__(self, tokens: Store, resampling: Resampling, seconds: Mapping[str, float]) -> None:
        self._tokens, self._resampling = tokens, resampling
        width = tokens.width * resampling.tokens_per_frame + 1
        shapes = []
        for key, count in tokens.lengths().items():
            is_timed = count and key in seconds
            frames = math.ceil(seconds[key] / NETWORK_SHIFT - _ROUNDING) if is_timed else resampling.length(count)
            shapes.append((key, frames, width))
        super().__init__(tokens.path, shapes, tokens.dtype, [])
        spec = replace(tokens.spec, frame_shift=NETWORK_SHIFT)
        self.id, self.source = tokens.id, {"spec": spec.to_dict(), "frame_shift": NETWORK_SHIFT}

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._resampling(self._tokens.read(utterance), self._lengths[utterance])[start:stop]
