"""SpecAugment (Park et al., 2019), on features or on token embeddings.

Recipes check its settings before any work, so torch is imported only where it is used.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.expressions import parse_dict

if TYPE_CHECKING:
    from torch import Tensor

_OLD_NAMES = {"W": "time_warp_W", "F": "freq_mask_F", "T": "time_mask_T", "p": "time_mask_p"}
_OLD_NAMES |= {"num_freq_masks": "freq_mask_N", "num_time_masks": "time_mask_N"}
_MAX_ADAPTIVE_MASKS, _MAX_VALUE = 20, 100_000


@dataclass(frozen=True)
class SpecAugment:
    """The fields have Espresso's names: N is a number of masks, and F and T are their largest widths."""

    time_warp_W: int = 0
    freq_mask_N: int = 0
    freq_mask_F: int = 0
    time_mask_N: int = 0
    time_mask_T: int = 0
    time_mask_p: float = 1.0
    """No mask is wider than this share of its utterance."""
    time_mask_pm: float = 0.0
    """The number of time masks per frame. It replaces N."""
    time_mask_ps: float = 0.0
    """The largest width of a time mask, as a share of the utterance. It replaces T."""
    mask_value: float | None = None
    """What the masked values become. The default is the utterance's mean."""

    @classmethod
    def parse(cls, text: str) -> "SpecAugment":
        given = parse_dict(text, "--specaugment-config")
        try:
            given = {_OLD_NAMES.get(name, name): value for name, value in given.items() if value is not None}
            augment = cls(**given)
            valid = all(
                math.isfinite(value) if name == "mask_value" else 0 <= value <= _MAX_VALUE
                for name, value in given.items()
            )
        except (TypeError, OverflowError):
            valid = False
        if not valid:
            raise EspressoError(
                f"--specaugment-config is {text[:200]!r}.",
                f"Give a dict of numbers from 0 to {_MAX_VALUE:,}, with some of these keys: "
                f"{', '.join(cls.__dataclass_fields__)}.",
            )
        return augment

    def __call__(self, batch: "Tensor", lengths: "Tensor") -> "Tensor":
        import torch

        rows = []
        for x, frames in zip(batch, lengths.tolist(), strict=True):
            count = min(int(self.time_mask_pm * frames), _MAX_ADAPTIVE_MASKS) if self.time_mask_pm else self.time_mask_N
            widest = min(self.time_mask_ps * frames or self.time_mask_T, self.time_mask_p * frames)
            masked = _masks(frames, count, widest)[:, None] | _masks(x.shape[1], self.freq_mask_N, self.freq_mask_F)
            fill = x[:frames].detach().mean() if self.mask_value is None else self.mask_value
            rows.append(torch.cat([torch.where(masked.to(x.device), fill, self._warp(x[:frames])), x[frames:]]))
        return torch.stack(rows)

    def _warp(self, x: "Tensor") -> "Tensor":
        """Move one frame by up to W, stretching the two sides to fit."""
        import torch
        from torch.nn import functional

        reach = int(self.time_warp_W)
        if not reach or len(x) <= 2 * reach:
            return x
        pivot = int(torch.randint(reach, len(x) - reach, ()))
        moved = pivot + int(torch.randint(1 - reach, reach, ()))
        sides = zip((x[:pivot], x[pivot:]), (moved, len(x) - moved), strict=True)
        return torch.cat([functional.interpolate(side.T[None], size, mode="linear")[0].T for side, size in sides])


def _masks(size: int, count: int, widest: float) -> "Tensor":
    """[size], true inside any of `count` random spans."""
    import torch

    widths = torch.randint(min(int(widest), size) + 1, (int(count), 1))
    offsets = torch.arange(size) - (torch.rand(widths.shape) * (size - widths + 1)).long()
    return ((offsets >= 0) & (offsets < widths)).any(0)
