"""A picture of an alignment: the spectrogram, with the words and phones below it."""

import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.tiers import Interval

_RATE, _SECONDS, _LEAD = 16000, 6.0, 0.3


def draw_alignment(
    file: Path, audio: Audio, seconds: float, words: list[tuple[Interval, float, list[Interval]]]
) -> None:
    """Draw the first seconds of speech. Each word comes with its confidence and its phones."""
    start = max(words[0][0].start - _LEAD, 0) if words else 0
    end = min(start + _SECONDS, seconds)
    samples = np.pad(replace(audio, start=start, end=end).read(_RATE), (0, 256))
    figure = Figure((14, 4), dpi=110, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    dither = np.random.default_rng(0).normal(0, 1e-5, len(samples))  # Digital silence has no level in decibels.
    times = (start, start + len(samples) / _RATE)
    *_, image = above.specgram(samples + dither, 160, _RATE, noverlap=128, pad_to=512, xextent=times, cmap="Greys")
    image.set_clim(image.get_clim()[1] - 70)
    above.set(ylabel="Hz")
    below.set(xlim=(start, end), ylim=(0, 2), xlabel="seconds", yticks=[0.5, 1.5], yticklabels=["phones", "words"])
    strong = matplotlib.colormaps["RdYlBu"](np.linspace(0, 1, 256))
    colors = ListedColormap((strong + 1) / 2)  # Halfway to white, so that black text can be read on each colour.
    for word, confidence, phones in words:
        boxes = [(word, 1, colors(float(confidence)), 10), *((phone, 0, "white", 7) for phone in phones)]
        for (left, right, text), row, color, size in boxes if word.start < end else []:
            below.barh(row + 0.5, right - left, 1, left, color=color, edgecolor="grey", linewidth=0.5)
            style = {"ha": "center", "va": "center", "rotation": 0 if row else 90, "size": size}
            below.text((left + right) / 2, row + 0.5, text, clip_on=True, parse_math=False, **style)
    figure.colorbar(matplotlib.cm.ScalarMappable(cmap=colors), ax=[above, below], label="confidence", pad=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file)
