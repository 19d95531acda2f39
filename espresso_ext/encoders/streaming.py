"""Filling stores from audio: a data dir's, or a dataset's, which is streamed with one shard of ours for each of its."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.ids import safe_ids
from espresso_ext.data.importing.entries import Entry, set_named
from espresso_ext.data.importing.shards.dataset import Dataset, repeated_id
from espresso_ext.data.tables import write_table
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_json, write_json, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output
from espresso_ext.runtime.sharding import plan_shards
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.filling import fill_shards, write_shard

Encode = Callable[[Iterable[Audio], Iterable[Audio]], Iterator[tuple[str, Iterable[np.ndarray]]]]
"""From a sample on which to try precisions, and the audio to encode, to each utterance's id and pieces. It pickles."""

LABELS = ("text", "utt2spk", "utt2split")
"""The tables beside a store that may lack some utterances. `utt2dur` has them all."""
_TRIAL_CLIPS = 24
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass
class _Notes:
    """What a shard held besides its audio."""

    tables: dict[str, dict[str, str]] = field(default_factory=lambda: {name: {} for name in ("utt2dur", *LABELS)})
    left_out: list[str] = field(default_factory=list)


def fill_from_audio(
    stores: Sequence[tuple[Output, StoreWriter]], audio: Mapping[str, Audio] | Dataset, encode: Encode, jobs: Jobs
) -> tuple[int, list[str]]:
    """Write the shards that are missing, and a dataset's tables. Returns the number of shards, and any warnings."""
    if isinstance(audio, Dataset):
        return len(audio.shards), _fill_from_dataset(stores, audio, encode, jobs)
    shards = plan_shards(durations(audio, rough=True))
    fill_shards(stores, shards, partial(_produce, encode, audio), jobs)
    return len(shards), []


def _produce(encode: Encode, audio: Mapping[str, Audio], utterances: list[str]) -> Iterator[Iterable[np.ndarray]]:
    return (pieces for _, pieces in encode(audio.values(), [audio[key] for key in utterances]))


def _fill_from_dataset(
    stores: Sequence[tuple[Output, StoreWriter]], dataset: Dataset, encode: Encode, jobs: Jobs
) -> list[str]:
    outputs, writers = zip(*stores, strict=True)
    for out, writer in stores:
        writer.resume(out)
    numbers = range(len(dataset.shards))
    missing = [number for number in numbers if not _is_written(writers, number)]
    count = min(jobs.nj, len(missing))
    jobs.call(
        outputs[0],
        _stream,
        [(writers, dataset, missing[job::count], encode) for job in range(count)],
        progress=lambda: sum(map(writers[0].has, numbers)) / len(numbers),
    )
    notes = _join_notes(writers[0], dataset)
    if not (kept := len(notes.tables["utt2dur"])):
        raise EspressoError(f"no shard has a usable clip. {' '.join(notes.left_out[:3])}", "Check the dataset.")
    for out in outputs:
        for name, table in notes.tables.items():
            if table:
                write_table(out.work / name, table)
        if notes.left_out:
            write_lines(out.work / "left_out.txt", notes.left_out)
    bad = len(notes.left_out)
    return [f"left out {bad} of {kept + bad} clips, which left_out.txt lists."] if bad else []


def _notes_file(writer: StoreWriter, number: int) -> Path:
    return writer.folder / f".{number:05d}.notes"


def _is_written(writers: Sequence[StoreWriter], number: int) -> bool:
    """After a power cut, the notes may be there and yet be empty."""
    files = {writer: _notes_file(writer, number) for writer in writers}
    return all(writer.has(number) and file.exists() and file.stat().st_size for writer, file in files.items())


def _join_notes(writer: StoreWriter, dataset: Dataset) -> _Notes:
    """The notes of all the shards. An id that two jobs have both seen is found here."""
    whole, shard_of = _Notes(), dict[str, Path]()
    for number, shard in enumerate(dataset.shards):
        notes = _Notes(**read_json(_notes_file(writer, number)))
        for utterance in notes.tables["utt2dur"]:
            if shard_of.setdefault(utterance, shard) != shard:
                raise repeated_id(utterance, shard_of[utterance], shard)
        for name, table in notes.tables.items():
            whole.tables[name] |= table
        whole.left_out += notes.left_out
    return whole


def _stream(writers: Sequence[StoreWriter], dataset: Dataset, numbers: list[int], encode: Encode) -> None:
    """One job. Its shards pass through the encoder as one stream, so that batches stay full from shard to shard."""
    from espresso_ext.compute.threads import read_ahead

    notes = {number: _Notes() for number in numbers if not _is_written(writers, number)}  # A queue may retry a job.
    shard_of: dict[str, int] = {}

    def usable(numbers: list[int]) -> Iterator[Audio]:
        entries = ((number, entry) for number in numbers for entry in dataset.entries(dataset.shards[number]))
        for [(number, entry)] in read_ahead(_opened(*each, dataset.skip_bad) for each in entries):
            if entry.problem or not entry.audio:
                notes[number].left_out.append(_leave_out(entry, dataset.skip_bad))
                continue
            if (utterance := entry.audio.utterance) in shard_of:
                raise repeated_id(utterance, dataset.shards[shard_of[utterance]], entry.where)
            shard_of[utterance] = number
            for name, value in _table_values(entry).items():
                if value is not None:
                    notes[number].tables[name][utterance] = value
            yield entry.audio

    def finish(number: int, arrays: Iterable[tuple[str, Iterable[np.ndarray]]]) -> None:
        write_shard(writers, number, arrays)
        found = notes.pop(number)
        for writer in writers:
            write_json(_notes_file(writer, number), vars(found))

    for number, arrays in groupby(encode(_trial(dataset), usable(list(notes))), lambda result: shard_of[result[0]]):
        finish(number, arrays)
    for number in list(notes):  # These shards had no usable clip.
        finish(number, [])


def _opened(number: int, entry: Entry, is_decoded: bool) -> Iterator[tuple[int, Entry]]:
    """Set the entry's duration, or its problem. A clip can be skipped only if it is decoded before it is encoded."""
    if entry.audio and not entry.problem:
        try:
            entry.seconds = entry.audio.duration()
            for _ in entry.audio.blocks(entry.audio.header()[1], keep_int16=True) if is_decoded else ():
                pass
        except EspressoError as error:
            entry.problem = str(error).partition("\n")[0]
        if _NOT_TEXT.search(f"{entry.audio.utterance}{entry.text}{entry.speaker}"):
            entry.problem = "its id, text or speaker holds NUL, or is not UTF-8"
    yield number, entry


def _leave_out(entry: Entry, skip_bad: bool) -> str:
    problem = f"{entry.where}: {str(entry.problem).rstrip('.')}."
    if not skip_bad:
        raise EspressoError(problem, "Correct it, or give --skip-bad to go on without it.")
    return " ".join(problem.encode(errors="backslashreplace").decode().split())


def _table_values(entry: Entry) -> dict[str, str | None]:
    return {
        "utt2dur": f"{entry.seconds:.4f}",
        "text": entry.text and " ".join(entry.text.split()),
        "utt2spk": entry.speaker and safe_ids([entry.speaker])[0],
        "utt2split": entry.split or next(filter(None, map(set_named, entry.listed_in)), None),
    }


def _trial(dataset: Dataset) -> Iterator[Audio]:
    """The first few clips that are not broken. They are read only if the precision is still to be chosen."""
    entries = (entry for shard in dataset.shards for entry in dataset.entries(shard))
    for entry in islice(entries, _TRIAL_CLIPS):
        with suppress(EspressoError):
            if entry.audio and not entry.problem:
                next(entry.audio.blocks(entry.audio.header()[1]))
                yield entry.audio
