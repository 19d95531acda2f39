"""Importing a dataset. A data dir's utterances are read in any order, so the clips are copied out to files."""

from collections import ChainMap
from dataclasses import replace
from pathlib import Path

from espresso_ext.data.audio import Audio, Clip
from espresso_ext.data.ids import free_file_name
from espresso_ext.importing.entries import Entry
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
        folder, taken, written = work / f"audio/{number:05d}", set[str](), None
        folder.mkdir(parents=True, exist_ok=True)
        for entry in dataset.entries(dataset.shards[number]):
            if not isinstance(clip := entry.audio, Clip):
                continue
            if clip.file is not written:
                written, content = clip.file, clip.file.content
                name = free_file_name(clip.utterance.strip("|")[:_LONGEST_NAME], taken)
                suffix = next((suffix for start, suffix in _SUFFIXES.items() if content.startswith(start)), ".audio")
                (file := folder / f"{name}{suffix}").write_bytes(content)
            files[clip.utterance] = str(file)
    return files
