"""A few dev utterances for the report to show, with their phones and tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.stores.arrays import ArrayStore

RATE = 16000
_COUNT, _SECONDS = 3, 3.0

Spans = list[tuple[float, float, str]]


@dataclass(frozen=True)
class Example:
    utterance: str
    text: str
    wave: np.ndarray
    phones: Spans
    tokens: Spans
    """The codes of the first codebook."""
    unit: str = "phone"


def examples(data: DataDir, phones: Phones, tokens: Path | None) -> Iterator[Example]:
    """Three utterances of about 2.5 s, each cut to at most 3 s."""
    text, store = data.text(), ArrayStore(tokens) if tokens else None
    unit = phones.unit(data)
    aligned = [key for key in data.audio if phones.lengths.get(key) and (store is None or key in store)]
    for key in sorted(aligned, key=lambda key: abs(phones.lengths[key] * phones.frame_shift - 0.8 * _SECONDS))[:_COUNT]:
        audio = data.audio[key]
        wave = replace(audio, end=audio.start + min(audio.duration(), _SECONDS)).read(RATE)
        said = _spans([phones.names[number] for number in phones[key]], phones.frame_shift)
        codes = [] if store is None else _spans(list(map(str, store[key][:, 0])), store.spec.frame_shift)
        yield Example(key, " ".join(text[key]), wave, said, codes, unit)


def _spans(labels: list[str], shift: float) -> Spans:
    spans, start = [], 0.0
    for label, run in groupby(labels[: round(_SECONDS / shift)]):
        spans.append((start, start := start + shift * len(list(run)), label))
    return spans
