"""Frame targets, such as alignments and codebook indexes. They stay aligned when cuts are widened, joined or mixed.

Speech that lhotse has shifted by part of a frame gets its targets at the nearest frame. Of two utterances at once, the
one that is not mixed in with an SNR gives the targets.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from lhotse.array import TemporalArray
from lhotse.cut import Cut
from torch import Tensor

from espresso_ext.datamodule.arrange import plain_tracks
from espresso_ext.runtime.errors import EspressoError, reading
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import NO_TARGET, lasts_as_long

Span = tuple[float, np.ndarray]
"""A start in seconds from the start of a cut, and the rows of targets from there on. They may extend beyond the cut."""
_REMEDY = "Make the targets from the same audio, after any change of speed."


class Targets(ABC):
    name: str
    frame_shift: float

    @abstractmethod
    def _spans(self, cut: Cut) -> list[Span]:
        """The targets of an unmixed cut. The list is empty if it has none."""

    def collate(self, cuts: Sequence[Cut], seconds: float) -> Tensor:
        """[cuts, frames, ...], with NO_TARGET in padding, gaps and context."""
        placed = [list(self._placed(cut)) for cut in cuts]
        arrays = [rows for each in placed for _, rows, _ in each]
        if len({rows.shape[1:] for rows in arrays}) > 1:
            raise EspressoError(
                f"{self.name} has several widths in the batch of {cuts[0].id}.", "Make all of them in the same way."
            )
        shape = (len(cuts), math.ceil(seconds / self.frame_shift - 1e-6), *arrays[0].shape[1:])
        batch = np.full(shape, NO_TARGET, np.float32 if arrays[0].dtype.kind == "f" else np.int64)
        for cut, row, each in zip(cuts, batch, placed, strict=True):
            is_taken = np.zeros(len(row), bool)
            for first, rows, is_quieter in each:
                free = np.flatnonzero(~is_taken[first : first + len(rows)])
                if len(free) < len(rows) - 2 and not is_quieter:
                    raise EspressoError(
                        f"cut {cut.id} has two utterances at once, so its {self.name} would clash.",
                        "Mix the second in with an SNR. Then only the first one's targets are used.",
                    )
                row[first + free], is_taken[first + free] = rows[free], True
        return torch.from_numpy(batch)

    def _placed(self, cut: Cut) -> Iterator[tuple[int, np.ndarray, bool]]:
        """For each span: its first row in `cut`, the rows that lie within its track, and whether that has an SNR."""
        for number, track in enumerate(sorted(plain_tracks(cut), key=lambda each: each.snr is not None)):
            with reading(f"the {self.name} of cut {track.cut.id}"):
                spans = self._spans(track.cut)
            if not spans and (number == 0 or (track.snr is None and track.cut.supervisions)):
                raise EspressoError(f"cut {track.cut.id} has no {self.name}.", _REMEDY)
            low, high = (self._row(track.offset + each) for each in (0, track.cut.duration))
            for start, rows in spans:
                first = self._row(track.offset + start)
                yield max(first, low), rows[max(low - first, 0) : max(high - first, 0)], track.snr is not None

    def _row(self, seconds: float) -> int:
        return math.floor(seconds / self.frame_shift + 0.5 + 1e-6)


class Attached(Targets):
    """Targets that each cut carries as a `TemporalArray`. The array's start is a time in the recording."""

    def __init__(self, name: str, frame_shift: float) -> None:
        self.name, self.frame_shift = name, frame_shift

    @classmethod
    def of(cls, cut: Cut) -> list["Attached"]:
        arrays = {name: value for track in plain_tracks(cut) for name, value in (track.cut.custom or {}).items()}
        return [cls(name, each.frame_shift) for name, each in arrays.items() if isinstance(each, TemporalArray)]

    def _spans(self, cut: Cut) -> list[Span]:
        if (array := (cut.custom or {}).get(self.name)) is None:
            return []
        if array.frame_shift != self.frame_shift or not self._fits(array, cut):
            raise EspressoError(
                f"cut {cut.id} runs from {cut.start:.2f} to {cut.end:.2f} s of its recording, but its {self.name} has "
                f"{array.num_frames} frames of {array.frame_shift} s from {array.start:.2f} s.",
                _REMEDY,
            )
        return [(array.start - cut.start, np.moveaxis(array.load(), array.temporal_dim, 0))]

    def _fits(self, array: TemporalArray, cut: Cut) -> bool:
        """Whether the array covers the cut's speech.

        lhotse keeps a cut's arrays when it changes its speed. The array of such a cut must therefore match a duration
        exactly, or a faster cut would be taken for a truncated one.
        """
        utterances = [(cut.start + each.start, each.duration) for each in cut.supervisions]
        changes = cut.recording.transforms or () if cut.has_recording else ()
        if any((each if isinstance(each, dict) else each.to_dict())["name"] in ("Speed", "Tempo") for each in changes):
            wholes = [(0, cut.recording.duration), (cut.start, cut.duration), *utterances]
            return any(
                abs(start - array.start) < array.frame_shift
                and lasts_as_long(array.num_frames, array.frame_shift, each)
                for start, each in wholes
            )
        speech = [(max(start, cut.start), min(start + each, cut.end)) for start, each in utterances] or [
            (cut.start, cut.end)
        ]
        return all(
            start > array.start - array.frame_shift
            and (end <= array.end or lasts_as_long(array.num_frames, array.frame_shift, end - array.start))
            for start, end in speech
        )


class Stored(Targets):
    """Targets from a store, found by the supervisions' ids or else by the cut's id. An utterance may have no rows."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store
        self.frame_shift = store.source.get("frame_shift") or store.spec.frame_shift

    def _spans(self, cut: Cut) -> list[Span]:
        utterances = {each.id: (each.start, each.duration) for each in cut.supervisions}
        if not utterances or not all(key in self.store for key in utterances):
            utterances = {cut.id: (0, cut.duration)} if cut.id in self.store else {}
        spans = []
        for key, (start, seconds) in utterances.items():
            rows = self.store.read(key)
            if len(rows) and not lasts_as_long(len(rows), self.frame_shift, seconds):
                raise EspressoError(
                    f"utterance {key} lasts {seconds:.2f} s, but has {len(rows)} frames of {self.frame_shift} s in "
                    f"{self.store.path}.",
                    _REMEDY,
                )
            spans.append((start, rows if "spec" in self.store.source else rows[:, 0]))
        return spans
