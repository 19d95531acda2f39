"""A picture of an alignment: the spectrogram, with two tiers of labels below it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.tiers import Interval

_RATE, _SECONDS, _LEAD = 16000, 6.0, 0.3


def draw_tiers(audio: Audio, tiers: Mapping[str, Sequence[Interval]], colors: Any = "#dbe9f6") -> Axes:
    """The first tier's boxes have the `colors`. A second tier lies below it, in smaller letters."""
    samples = np.pad(audio.read(_RATE), (0, 256))
    above, below = Figure((14, 4), dpi=110, layout="constrained").subplots(2, sharex=True, height_ratios=[2, 1])
    dither = np.random.default_rng(0).normal(0, 1e-5, len(samples))  # Digital silence has no level in decibels.
    times = (audio.start, audio.start + len(samples) / _RATE)
    *_, image = above.specgram(
        samples + dither, NFFT=160, Fs=_RATE, noverlap=128, pad_to=512, xextent=times, cmap="Greys"
    )
    image.set_clim(image.get_clim()[1] - 70)
    above.set(ylabel="Hz")
    for row, intervals in enumerate(tiers.values()):
        boxes = [(start, end - start) for start, end, _ in intervals]
        below.broken_barh(boxes, (row, 1), facecolor="white" if row else colors, edgecolor="grey", linewidth=0.5)
        style = {"ha": "center", "va": "center", "rotation": 90 if row else 0, "size": 7 if row else 10}
        for start, end, text in intervals:
            below.text((start + end) / 2, row + 0.5, text, clip_on=True, parse_math=False, **style)
    below.set(xlim=(audio.start, audio.end), ylim=(len(tiers), 0), xlabel="seconds")
    below.set_yticks(np.arange(len(tiers)) + 0.5, list(tiers))
    return below


def draw_alignment(
    file: Path, audio: Audio, seconds: float, words: list[tuple[Interval, float, list[Interval]]]
) -> None:
    """Draw the first seconds of speech. Each word comes with its confidence and its phones."""
    start = max(words[0][0].start - _LEAD, 0) if words else 0
    end = min(start + _SECONDS, seconds)
    words = [each for each in words if each[0].start < end]
    strong = matplotlib.colormaps["RdYlBu"](np.linspace(0, 1, 256))
    colors = ListedColormap((strong + 1) / 2)  # Halfway to white, so that black text can be read on each colour.
    tiers = {"words": [word for word, _, _ in words], "phones": [each for _, _, phones in words for each in phones]}
    figure: Any = draw_tiers(
        replace(audio, start=start, end=end), tiers, [colors(float(each[1])) for each in words]
    ).figure
    figure.colorbar(matplotlib.cm.ScalarMappable(cmap=colors), ax=figure.axes, label="confidence", pad=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file)
