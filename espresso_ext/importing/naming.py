"""Turning checked entries into a data dir's tables, with ids that Kaldi accepts."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import Tables, keyed_by
from espresso_ext.data.ids import file_ids, safe_ids
from espresso_ext.importing.entries import Entry
from espresso_ext.runtime.output import Output

_LONG_NAME, _CUT_NAME = 64, 16  # A speaker's name over 64 characters, such as Common Voice's hash, is cut to 16.


class Sound(NamedTuple):
    """An entry whose audio has been decoded, with its length, and its recording's sample count, rate and channels."""

    entry: Entry
    audio: Audio
    seconds: float
    header: tuple[int, int, int]


def tables_of(sound: list[Sound], out: Output) -> Tables:
    given = list(dict.fromkeys((each.audio.source, each.entry.recording) for each in sound))
    stems = file_ids([Path(source) for source, _ in given])
    named = dict(zip(given, safe_ids(name or stem for (_, name), stem in zip(given, stems, strict=True)), strict=True))
    recordings = [named[each.audio.source, each.entry.recording] for each in sound]
    has_segments = any(each.audio.start or each.audio.end or each.audio.channel is not None for each in sound)
    tables: Tables = defaultdict(dict)
    ids = _ids(sound, recordings)
    for (key, speaker), name, (entry, audio, seconds, _) in zip(ids, recordings, sound, strict=True):
        keys = {"utterance": key, "speaker": speaker, "recording": name if has_segments else key}
        file = final_source(audio, out)
        origin = audio.source if file == audio.source else entry.extras.get("utt2source", file)
        values = {"wav.scp": file, "utt2source": origin, "utt2spk": speaker, "utt2dur": f"{seconds:.4f}"}
        if has_segments:
            channel = "" if audio.channel is None else audio.channel
            values["segments"] = f"{name} {audio.start:.6f} {audio.start + seconds:.6f} {channel}"
        for table, value in (entry.extras | values | {"text": entry.text, "utt2split": entry.split}).items():
            if value is not None:
                tables[table][keys[keyed_by(table)]] = value
    return dict(tables)


def final_source(audio: Audio, out: Output) -> str:
    """Where the audio is once the step has finished. A dataset's clips move up with the step's other files."""
    name = audio.source.removeprefix(f"{out.work}/")
    return audio.source if name == audio.source else str(out.path.absolute() / name)


def _ids(sound: list[Sound], recordings: list[str]) -> list[tuple[str, str]]:
    """Each utterance's id and speaker. An utterance with no speaker is its own speaker, as in Kaldi."""
    ids = safe_ids(
        audio.utterance or (f"{name}-{round(audio.start * 100):07d}" if audio.start or audio.end else name)
        for name, (_, audio, _, _) in zip(recordings, sound, strict=True)
    )
    names = sorted({each.entry.speaker for each in sound if each.entry.speaker})

    def paired(spell: Callable[[str], str], prefixed: bool) -> list[tuple[str, str]]:
        spelt = dict(zip(names, safe_ids(map(spell, names)), strict=True))
        speakers = [spelt.get(each.entry.speaker or "") for each in sound]
        keys = safe_ids(f"{name}-{key}" if name and prefixed else key for key, name in zip(ids, speakers, strict=True))
        return [(key, name or key) for key, name in zip(keys, speakers, strict=True)]

    if all(each.entry.is_prepared and each.audio.utterance for each in sound):
        return paired(str, False)
    short = {name: name[:_CUT_NAME] if len(name) > _LONG_NAME else name for name in names}
    pairs = paired(short.__getitem__, False)
    if sound[0].entry.keeps_id or all(first[1] <= second[1] for first, second in pairwise(sorted(pairs))):
        return pairs
    # Kaldi's scripts need utterances to sort as their speakers do, so prefix the speaker, with no character below `.`.
    return paired(lambda name: re.sub(r"[\x00-\-]", "_", short[name]), True)
