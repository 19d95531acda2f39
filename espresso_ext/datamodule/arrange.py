"""Widening cuts, joining them and adding noise. These functions change only the cuts' metadata, and read no audio."""

import math
import random
from collections.abc import Iterator, Sequence

from lhotse.cut import Cut, MixedCut, MixTrack, PaddingCut
from lhotse.cut.data import DataCut
from lhotse.utils import fastcopy

from espresso_ext.runtime.errors import EspressoError

NOISE_SHARE, NOISE_DECIBELS = 0.5, (10, 20)
_GRID = 0.04
"""Speech is shifted only by multiples of this many seconds, so that frames of 10, 20 or 40 ms stay aligned."""
_MIN_NOISE_SECONDS = 0.05


def widen(cut: Cut, seconds: float, direction: str, seed: int) -> Cut:
    """Extend the cut to `seconds` with the audio around it, within the recording.

    Stored features are dropped if they do not cover the wider cut.
    """
    if (extra := seconds - cut.duration) <= 0:
        return cut
    if not isinstance(cut, DataCut):
        raise EspressoError(f"cut {cut.id} is mixed or padded, so it has no context.", "Drop --context-window.")
    share = {"left": 1, "right": 0, "center": 0.5}.get(direction, random.Random(f"{seed} {cut.id}").random())
    before = math.floor(min(share * extra, cut.start) / _GRID + 1e-6) * _GRID
    after = extra - before if share * extra <= cut.start else (1 - share) * extra
    last = cut.recording.duration if cut.has_recording else cut.features.end
    start, end = max(cut.start - before, 0), max(min(cut.end + after, last), cut.end)
    is_covered = cut.has_features and cut.features.start <= start + 1e-3 and end <= cut.features.end + 1e-3
    return fastcopy(
        cut,
        start=round(start, 8),
        duration=round((end - start) * cut.sampling_rate) / cut.sampling_rate,
        supervisions=[each.with_offset(before) for each in cut.supervisions],
        features=cut.features if is_covered else None,
    )


def concatenate(cuts: Sequence[Cut], gap: float, factor: float) -> list[Cut]:
    """Join cuts into rows that last at most `factor` times the longest cut, with `gap` seconds between them.

    The cuts are taken longest first, and each goes into the first row that has room for it.
    """
    cuts = sorted(cuts, key=lambda cut: -cut.duration)
    limit = cuts[0].duration * factor
    rows: list[list[MixTrack]] = []
    starts: list[float] = []  # Where each row's next cut would start.
    for cut in cuts:
        seconds, rate = cut.duration, cut.sampling_rate
        fits = (
            i for i, start in enumerate(starts) if start + seconds <= limit and rows[i][0].cut.sampling_rate == rate
        )
        if (row := next(fits, len(rows))) == len(rows):
            rows.append([])
            starts.append(0.0)
        rows[row].append(MixTrack(cut, offset=starts[row]))
        starts[row] = round(math.ceil((starts[row] + seconds + gap) / _GRID - 1e-6) * _GRID, 8)
    return [row[0].cut if len(row) == 1 else MixedCut("+".join(each.cut.id for each in row), row) for row in rows]


def plain_tracks(cut: Cut) -> Iterator[MixTrack]:
    """The unmixed cuts that `cut` is made of, with their offsets and SNRs. Padding and muted tracks are skipped."""
    if isinstance(cut, MixedCut):
        for outer in cut.tracks:
            for inner in () if outer.mute else plain_tracks(outer.cut):
                snr = inner.snr if outer.snr is None else outer.snr
                yield MixTrack(inner.cut, offset=outer.offset + inner.offset, snr=snr)
    elif not isinstance(cut, PaddingCut):
        yield MixTrack(cut)


def reference_of(tracks: Sequence[MixTrack]) -> int:
    """The index of the track that lhotse measures the others' SNRs against."""
    ranks = [(each.is_snr_reference, not isinstance(each.cut, PaddingCut), each.snr is None) for each in tracks]
    return ranks.index(max(ranks))


def add_noise(cut: Cut, noises: Sequence[Cut], rng: random.Random, on_features: bool) -> Cut:
    """With probability NOISE_SHARE, mix noise into the whole length of the cut."""
    if rng.random() >= NOISE_SHARE:
        return cut
    seconds, decibels, offset = cut.duration, rng.uniform(*NOISE_DECIBELS), 0.0
    tracks = list(cut.tracks) if isinstance(cut, MixedCut) and not cut.transforms else [MixTrack(cut)]
    speech = tracks[reference_of(tracks)].cut.duration
    while (left := seconds - offset) >= _MIN_NOISE_SECONDS:
        noise = rng.choice(noises)
        if not on_features and noise.sampling_rate != cut.sampling_rate:
            noise = noise.drop_features().resample(cut.sampling_rate)
        length = math.floor(min(left, noise.duration) * 100 + 1e-6) / 100
        start = noise.start + math.floor(rng.uniform(0, max(noise.duration - length, 0)) * 100) / 100
        piece = fastcopy(noise, start=start, duration=length, supervisions=[], custom=None)
        # lhotse compares audio by its mean energy but features by their total, which would make a short piece loud.
        snr = decibels + 10 * math.log10(speech / length) if on_features else decibels
        tracks.append(MixTrack(piece, offset=offset, snr=snr, tag="noise"))
        offset = round(offset + length, 8)
    return MixedCut(cut.id, tracks)


def usable_noises(cuts: Sequence[Cut]) -> list[Cut]:
    noises = [cut for cut in cuts if cut.duration >= _MIN_NOISE_SECONDS]
    if not noises or not all(isinstance(cut, DataCut) for cut in noises):
        raise EspressoError(
            "the noise manifest is empty, or has mixed cuts.", "Give plain cuts, as make_cuts.py writes."
        )
    return noises
