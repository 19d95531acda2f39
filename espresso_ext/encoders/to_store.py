"""Filling stores from audio: a data dir's, or a dataset's, which is streamed with one shard of ours for each of its."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.data.audio import Audio, BadAudio, Clip, durations
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.data.ids import safe_ids
from espresso_ext.data.tables import write_table
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import Read, Utterances, read_all
from espresso_ext.importing.entries import Entry, below_common_folder, set_named
from espresso_ext.importing.retrying import RetryingOutput
from espresso_ext.importing.shards.dataset import Dataset, folder_of, repeated_id
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint, digest, read_json, write_json, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import plan_shards
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.details import OTHER_COLUMNS, TABLES, column_name
from espresso_ext.stores.filling import fill_shards, write_shard
from espresso_ext.stores.layouts.rows import as_json

Encode = Callable[[Iterable[Audio], Utterances], Utterances]
"""From some audio on which to try precisions, and a stream of samples, to their features or codes."""

_TRIAL_CLIPS = 24
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass
class _Notes:
    """What a shard held besides its audio."""

    tables: dict[str, dict[str, str]] = field(default_factory=lambda: {name: {} for name, _ in TABLES.values()})
    folders: dict[str, str] = field(default_factory=dict)  # Where the audio of each utterance with no split lies.
    columns: list[str] = field(default_factory=list)  # The lines of `OTHER_COLUMNS`.
    left_out: list[str] = field(default_factory=list)
    bad_files: list[str] = field(default_factory=list)  # The left-out utterances whose audio lies outside the shard.


def encoder_id(checkpoint: Checkpoint) -> str:
    """A fingerprint of the encoder's weights and config files."""
    return digest([checkpoint.spec(1).weights, checkpoint.config_id], checkpoint.files)


def encoder_inputs(audio: DataDir | Mapping[str, Audio] | Dataset, checkpoint: Checkpoint) -> dict[str, str]:
    """The inputs of a step that runs an encoder on audio."""
    if isinstance(audio, DataDir):
        heard = Fingerprint(audio.audio_id(), audio.files("utt2split"))
    else:
        heard = Fingerprint(audio_id(audio.files() if isinstance(audio, Dataset) else audio.values()))
    return {"audio": heard, "encoder": encoder_id(checkpoint)}


def store_output(audio: Mapping[str, Audio] | Dataset, *arguments: Any) -> Output:
    """`Output(*arguments)`. A store that lacks some of a dataset is up to date only while those clips are still bad."""
    if not isinstance(audio, Dataset):
        return Output(*arguments)

    @cache
    def is_final(number: int, bad_files: tuple[str, ...]) -> bool:
        return _is_final(audio, number, bad_files)

    return RetryingOutput(
        *arguments, is_final=lambda result: all(is_final(number, tuple(bad)) for number, bad in result["incomplete"])
    )


def _is_final(dataset: Dataset, number: int, bad_files: Sequence[str]) -> bool:
    """Whether reading again a shard from which clips were left out would give the same."""
    wanted = set(bad_files)
    entries = dataset.entries(dataset.shards[number]) if wanted else ()
    retried = (each for each in entries if each.audio and each.audio.utterance in wanted)
    opened = (entry for each in retried for _, entry, _ in _opened(number, each, _at_own_rate, True))
    return dataset.skip_bad and all(entry.problem for entry in opened)


def _at_own_rate(audio: Audio) -> Iterator[np.ndarray]:
    return audio.blocks(audio.header()[1], keep_int16=True)


def fill_from_audio(
    stores: Sequence[tuple[Output, StoreWriter]],
    audio: Mapping[str, Audio] | Dataset,
    splits: Mapping[str, str],
    read: Read,
    encode: Encode,
    jobs: Jobs,
) -> tuple[int, Result]:
    """Write the missing shards and the tables. Returns the number of shards, and fields for the step's result.

    `read` and `encode` are pickled for the jobs.
    """
    if isinstance(audio, Dataset):
        return len(audio.shards), _fill_from_dataset(stores, audio, read, encode, jobs)
    shards = plan_shards(durations(audio, rough=True))
    fill_shards(stores, shards, partial(_produce, read, encode, audio), jobs)
    for out, _ in stores if splits else ():
        write_table(out.work / "utt2split", splits)
    return len(shards), {"warnings": []}


def _produce(
    read: Read, encode: Encode, audio: Mapping[str, Audio], utterances: list[str]
) -> Iterator[Iterable[np.ndarray]]:
    return (pieces for _, pieces in encode(audio.values(), read_all(read, (audio[key] for key in utterances))))


def _fill_from_dataset(
    stores: Sequence[tuple[Output, StoreWriter]], dataset: Dataset, read: Read, encode: Encode, jobs: Jobs
) -> Result:
    outputs, writers = zip(*stores, strict=True)
    for out, writer in stores:
        writer.resume(out)
    numbers = range(len(dataset.shards))
    for number in (number for number in numbers if _is_written(writers, number)):
        notes = _read_notes(writers[0], number)
        if notes.left_out and not _is_final(dataset, number, notes.bad_files):
            _notes_file(writers[0], number).unlink()
    missing = [number for number in numbers if not _is_written(writers, number)]
    count = min(jobs.nj, len(missing))
    jobs.call(
        outputs[0],
        _stream,
        [(writers, dataset, missing[job::count], read, encode) for job in range(count)],
        progress=lambda: sum(map(writers[0].has, numbers)) / len(numbers),
    )
    notes, incomplete = _join_notes(writers[0], dataset)
    if not (kept := len(notes.tables["utt2dur"])):
        raise EspressoError(f"no shard has a usable clip. {' '.join(notes.left_out[:3])}", "Check the dataset.")
    for out in outputs:
        for name, table in notes.tables.items():
            if table:
                write_table(out.work / name, table)
        if any(_read_notes(writers[0], number).columns for number in numbers):
            lines = (line for number in numbers for line in _read_notes(writers[0], number).columns)
            write_lines(out.work / OTHER_COLUMNS, lines)
        if notes.left_out:
            write_lines(out.work / "left_out.txt", notes.left_out)
    bad = len(notes.left_out)
    warnings = [f"left out {bad} of {kept + bad} clips, which left_out.txt lists."] if bad else []
    return {"warnings": warnings, "incomplete": incomplete}


def _notes_file(writer: StoreWriter, number: int) -> Path:
    return writer.folder / f".{number:05d}.notes"


def _read_notes(writer: StoreWriter, number: int) -> _Notes:
    return _Notes(**read_json(_notes_file(writer, number)))


def _is_written(writers: Sequence[StoreWriter], number: int) -> bool:
    """After a power cut, the notes may be there and yet be empty."""
    files = {writer: _notes_file(writer, number) for writer in writers}
    return all(writer.has(number) and file.exists() and file.stat().st_size for writer, file in files.items())


def _join_notes(writer: StoreWriter, dataset: Dataset) -> tuple[_Notes, list[tuple[int, list[str]]]]:
    """The notes of all the shards, and the number and `bad_files` of each shard that lacks some clips."""
    whole, incomplete, shard_of = _Notes(), [], dict[str, Path]()
    for number, shard in enumerate(dataset.shards):
        notes = _read_notes(writer, number)
        for utterance in notes.tables["utt2dur"]:  # Two jobs may have seen the same id.
            if shard_of.setdefault(utterance, shard) != shard:
                raise repeated_id(utterance, shard_of[utterance], shard)
        for name, table in notes.tables.items():
            whole.tables[name] |= table
        whole.folders |= notes.folders
        whole.left_out += notes.left_out
        if notes.left_out:
            incomplete.append((number, notes.bad_files))
    if not whole.tables["utt2split"]:
        folders = below_common_folder(list(map(Path, whole.folders.values())))
        named = zip(whole.folders, map(_first_set, folders), strict=True)
        whole.tables["utt2split"] = {utterance: name for utterance, name in named if name}
    return whole, incomplete


def _first_set(names: Iterable[str]) -> str | None:
    return next(filter(None, map(set_named, names)), None)


def _stream(writers: Sequence[StoreWriter], dataset: Dataset, numbers: list[int], read: Read, encode: Encode) -> None:
    """One job. Its shards pass through the encoder as one stream, so that batches stay full from shard to shard."""
    from espresso_ext.compute.threads import read_ahead

    notes = {number: _Notes() for number in numbers if not _is_written(writers, number)}  # A queue may retry a job.
    shard_of: dict[str, int] = {}

    def usable(numbers: list[int]) -> Utterances:
        entries = ((number, entry) for number in numbers for entry in dataset.entries(dataset.shards[number]))
        for [(number, entry, blocks)] in read_ahead(_opened(*each, read, dataset.skip_bad) for each in entries):
            if entry.problem or not entry.audio:
                notes[number].left_out.append(_leave_out(entry, dataset.skip_bad))
                if entry.audio and not isinstance(entry.audio, Clip):
                    notes[number].bad_files.append(entry.audio.utterance)
                continue
            if (utterance := entry.audio.utterance) in shard_of:
                raise repeated_id(utterance, dataset.shards[shard_of[utterance]], entry.where)
            shard_of[utterance] = number
            _note(notes[number], entry, entry.audio)
            yield utterance, blocks

    def finish(number: int, arrays: Utterances) -> None:
        write_shard(writers, number, arrays)
        found = notes.pop(number)
        for writer in writers:
            write_json(_notes_file(writer, number), vars(found))

    for number, arrays in groupby(encode(_trial(dataset), usable(list(notes))), lambda result: shard_of[result[0]]):
        finish(number, arrays)
    for number in list(notes):  # These shards had no usable clip.
        finish(number, [])


def _opened(
    number: int, entry: Entry, read: Read, is_checked: bool
) -> Iterator[tuple[int, Entry, Iterator[np.ndarray]]]:
    """Set the entry's duration, or its problem, and start to read its samples.

    A clip can be skipped only if all of it is checked before it is encoded. A long one is then decoded twice.
    """
    blocks: Iterator[np.ndarray] = iter(())
    if entry.audio and not entry.problem and _NOT_TEXT.search(f"{entry.audio.utterance}{entry.text}{entry.speaker}"):
        entry.problem = "its id, text or speaker holds NUL, or is not UTF-8"
    if entry.audio and not entry.problem:
        try:
            entry.seconds, rest = entry.audio.duration(), read(entry.audio)
            first = list(islice(rest, 2))
            blocks = read(entry.audio) if is_checked and sum(map(len, rest)) > 0 else chain(first, rest)
        except BadAudio as error:
            entry.problem = str(error).partition("\n")[0]
    yield number, entry, blocks


def _leave_out(entry: Entry, skip_bad: bool) -> str:
    problem = f"{entry.where}: {str(entry.problem).rstrip('.')}."
    if not skip_bad:
        raise EspressoError(problem, "Correct it, or give --skip-bad to go on without it.")
    return " ".join(problem.encode(errors="backslashreplace").decode().split())


def _note(notes: _Notes, entry: Entry, audio: Audio) -> None:
    values = {
        "utt2dur": f"{entry.seconds:.4f}",
        "text": entry.text and " ".join(entry.text.split()),
        "utt2spk": entry.speaker and safe_ids([entry.speaker])[0],
        "utt2split": entry.split or _first_set(entry.listed_in),
    }
    for name, value in values.items():
        if value is not None:
            notes.tables[name][audio.utterance] = value
    if not values["utt2split"]:
        notes.folders[audio.utterance] = folder_of(audio)
    if columns := {column_name(name): value for name, value in entry.columns.items() if name != "duration"}:
        notes.columns.append(json.dumps({"id": audio.utterance} | columns, default=as_json))


def _trial(dataset: Dataset) -> Iterator[Audio]:
    """The first few clips that are not broken. They are read only if the precision is still to be chosen."""
    entries = (entry for shard in dataset.shards for entry in dataset.entries(shard))
    for entry in islice(entries, _TRIAL_CLIPS):
        with suppress(BadAudio):
            if entry.audio and not entry.problem:
                next(_at_own_rate(entry.audio))
                yield entry.audio
