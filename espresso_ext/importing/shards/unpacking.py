"""Importing a dataset. A data dir's utterances are read in any order, so the clips are copied out to files."""

from collections import ChainMap
from dataclasses import replace
from pathlib import Path

from espresso_ext.data.audio import Audio, Clip
from espresso_ext.data.ids import safe_ids
from espresso_ext.importing.columns import unknown_split
from espresso_ext.importing.entries import Entry, set_named
from espresso_ext.importing.shards.dataset import Dataset, repeated_id
from espresso_ext.runtime.errors import some
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output

_SUFFIXES = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg", b"ID3": ".mp3", b"\xff": ".mp3"}
_LONGEST_NAME = 60  # In characters, of which each may take 4 of a file name's 255 bytes.


def list_entries(dataset: Dataset) -> list[Entry]:
    """All the entries, without the bytes of their audio."""
    dataset.reading.note("read as", f"{len(dataset.shards)} shards: {some(map(str, dataset.shards), 3)}")
    entries, places = [], dict[str, str]()
    for shard in dataset.shards:
        for entry in dataset.entries(shard):
            if audio := entry.audio:
                if audio.utterance in places:
                    raise repeated_id(audio.utterance, places[audio.utterance], entry.where)
                places[audio.utterance] = entry.where
                source = Audio.of_file("", Path(audio.source)).source
                entry.audio = Audio(audio.utterance, source, audio.start, audio.end, audio.channel)
            entry.columns = {}
            if entry.split and not set_named(entry.split):
                entry.problem = unknown_split(entry.split)
            entries.append(entry)
    return entries


def unpack(dataset: Dataset, entries: list[Entry], out: Output, jobs: Jobs) -> None:
    """Copy each clip's bytes to a file below `audio/`, and point its entry there."""
    numbers, count = range(len(dataset.shards)), min(jobs.nj, len(dataset.shards))
    files = ChainMap(*jobs.call(out, _unpack, [(dataset, numbers[job::count], out.work) for job in range(count)]))
    for entry in entries:
        if entry.audio and entry.audio.utterance in files:
            entry.extras["utt2source"] = entry.audio.source
            entry.audio = replace(entry.audio, source=files[entry.audio.utterance])


def _unpack(dataset: Dataset, numbers: range, work: Path) -> dict[str, str]:
    """Each utterance's file. The supervisions of one cut share theirs."""
    files = {}
    for number in numbers:
        folder, written, taken = work / f"audio/{number:05d}", dict[str, Path](), set[str]()
        folder.mkdir(parents=True, exist_ok=True)
        for entry in dataset.entries(dataset.shards[number]):
            if not isinstance(clip := entry.audio, Clip):
                continue
            if clip.source not in written:
                content = clip.file.content
                name = safe_ids([clip.utterance.strip(".|")[:_LONGEST_NAME]])[0]
                while name.casefold() in taken:
                    name += f"-{len(written)}"
                taken.add(name.casefold())
                suffix = next((suffix for start, suffix in _SUFFIXES.items() if content.startswith(start)), ".audio")
                written[clip.source] = folder / f"{name}{suffix}"
                written[clip.source].write_bytes(content)
            files[clip.utterance] = str(written[clip.source])
    return files
