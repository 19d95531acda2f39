"""A few dev utterances for the report to show, with their phones and tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from espresso_ext.data.datadir import DataDir
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.kaldi.phones import Phones
from espresso_ext.stores.arrays import ArrayStore

_COUNT, _SECONDS = 3, 3.0


def examples(data: DataDir, phones: Phones | None, tokens: Path | None) -> Iterator[tuple[str, str, str]]:
    """The id, text and picture of three utterances of about 2.5 s. The tokens are those of the first codebook.

    A CTC model has no alignments, and so no `phones`.
    """
    from espresso_ext.report import plots

    text, seconds, store = data.text(), data.durations(), ArrayStore(tokens) if tokens else None
    usable = [key for key in seconds if (phones is None or phones.lengths.get(key)) and (store is None or key in store)]
    for key in sorted(usable, key=lambda key: abs(seconds[key] - 0.8 * _SECONDS))[:_COUNT]:
        audio = data.audio[key]
        audio, tiers = replace(audio, end=audio.start + min(seconds[key], _SECONDS)), {}
        if phones is not None:
            names = [phones.names[number] for number in phones[key]]
            tiers[f"{phones.unit(data)}s"] = _runs(names, audio.start, phones.frame_shift)
        if store is not None:
            tiers["tokens"] = _runs(store[key][:, 0].tolist(), audio.start, store.spec.frame_shift)
        yield key, " ".join(text[key]), plots.utterance(audio, tiers)


def _runs(labels: Sequence[object], start: float, shift: float) -> list[Interval]:
    runs = groupby(labels[: round(_SECONDS / shift)])
    return [Interval(start, start := start + shift * len(list(run)), str(label)) for label, run in runs]
