"""Sound entries as a data dir's tables, under ids that Kaldi can take."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import Tables
from espresso_ext.data.ids import file_ids, safe_ids
from espresso_ext.data.importing.entries import Entry

_LONG_NAME, _CUT_NAME = 64, 16
"""A speaker's name that is longer, such as a hash of Common Voice's, is cut."""


class Sound(NamedTuple):
    entry: Entry
    audio: Audio
    seconds: float


def tables_of(sound: list[Sound]) -> Tables:
    given = {audio.source: entry.recording for entry, audio, _ in sound}
    names = (name or stem for name, stem in zip(given.values(), file_ids(list(map(Path, given))), strict=True))
    recordings = dict(zip(given, safe_ids(names), strict=True))
    has_segments = any(audio.start or audio.end or audio.channel is not None for _, audio, _ in sound)
    tables: Tables = defaultdict(dict)
    for (key, speaker), (entry, audio, seconds) in zip(_ids(sound, recordings), sound, strict=True):
        recording = recordings[audio.source] if has_segments else key
        tables["wav.scp"][recording] = tables["utt2source"][key] = audio.source
        tables["utt2spk"][key], tables["utt2dur"][key] = speaker, f"{seconds:.4f}"
        if has_segments:
            channel = "" if audio.channel is None else audio.channel
            tables["segments"][key] = f"{recording} {audio.start:.6f} {audio.start + seconds:.6f} {channel}"
        if entry.text is not None:
            tables["text"][key] = entry.text
        if entry.split:
            tables["utt2split"][key] = entry.split
    return dict(tables)


def _ids(sound: list[Sound], recordings: dict[str, str]) -> list[tuple[str, str]]:
    """Each utterance's id and speaker. One with no speaker is its own, as in Kaldi."""
    ids = safe_ids(
        audio.utterance
        or recordings[audio.source] + f"-{round(audio.start * 100):07d}" * bool(audio.start or audio.end)
        for _, audio, _ in sound
    )
    names = sorted({entry.speaker for entry, _, _ in sound if entry.speaker})

    def paired(spell: Callable[[str], str], prefixed: bool) -> list[tuple[str, str]]:
        spelt = dict(zip(names, safe_ids(map(spell, names)), strict=True))
        speakers = [spelt.get(entry.speaker or "") for entry, _, _ in sound]
        keys = safe_ids(f"{name}-{key}" if name and prefixed else key for key, name in zip(ids, speakers, strict=True))
        return [(key, name or key) for key, name in zip(keys, speakers, strict=True)]

    if all(entry.is_prepared and audio.utterance for entry, audio, _ in sound):
        return paired(str, False)
    pairs = paired(_short, False)
    if all(first[1] <= second[1] for first, second in pairwise(sorted(pairs))):
        return pairs
    # Kaldi's own scripts need the utterances to sort as their speakers do. Signs up to `-` in a name upset that.
    return paired(lambda name: re.sub(r"[\x00-\-]", "_", _short(name)), True)


def _short(name: str) -> str:
    return name[:_CUT_NAME] if len(name) > _LONG_NAME else name
