"""A dataset's shards as a stream of entries, each with its audio in memory."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from espresso_ext.data.audio import Audio, Clip
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.data.ids import safe_ids
from espresso_ext.importing.cells import Cells, Stored, flat_cells
from espresso_ext.importing.columns import RowReader, choose_columns, folders_near, match_columns, require_columns
from espresso_ext.importing.entries import READER_VERSION, Entry, Reading
from espresso_ext.importing.shards.finding import SHARD_NAME, audio_file, check_ending, find_shards, is_parquet, is_shar
from espresso_ext.importing.shards.tars import shar_rows, webdataset_rows
from espresso_ext.runtime.errors import EspressoError, some

POSITION = "position"
"""A column that every row has: its shard's name and its number there."""
_TIMES = ("start", "end", "duration")
_SET_FOLDERS = ("train", "dev", "valid", "validation", "test")
_CUT_FIELDS = ("id", "recording_id", "channel", "alignment")  # These describe the audio, and are no labels.


@dataclass(frozen=True)
class Dataset:
    shards: list[Path]
    root: Path
    """The folder that holds all the shards."""
    reading: Reading
    skip_bad: bool

    @classmethod
    def find(cls, paths: Sequence[Path], reading: Reading, skip_bad: bool) -> "Dataset | None":
        """The dataset at these files, folders or patterns, or None if they hold something else."""
        if not (shards := find_shards(paths)):
            return None
        return cls(shards, Path(os.path.commonpath([each.absolute().parent for each in shards])), reading, skip_bad)

    def files(self) -> list[Audio]:
        """The shards' files, in the form that fingerprints take. A shard that is cut short is refused here."""
        for shard in self.shards:
            check_ending(audio_file(shard))
        files = dict.fromkeys(file for shard in self.shards for file in (shard, audio_file(shard)))
        return [Audio.of_file("/".join(self._parts(file)), file) for file in files]

    def id(self) -> str:
        return audio_id(self.files())

    def settings(self) -> dict[str, object]:
        """`skip_bad` is left out, so that a run that met a bad clip can be resumed with it."""
        ignored, folder = sorted(filter(None, self.reading.ignore_columns)), self.reading.audio_dir
        options = {"columns": self.reading.columns, "ignore_columns": ignored, "audio_dir": folder and str(folder)}
        return options | {"reader": READER_VERSION}

    def entries(self, shard: Path) -> Iterator[Entry]:
        """The shard's entries in order. Each has a problem, or else audio with an id that Kaldi accepts."""
        # train/0.parquet has the same name, whether it is given alone or with test/0.parquet.
        parts = (self.root.name, *self._parts(shard)) if self.root.name in _SET_FOLDERS else self._parts(shard)
        reader = _ShardReader(shard, SHARD_NAME.sub("", "-".join(parts)), self.reading)
        for number, row in enumerate(_rows(shard, self.reading), 1):
            entry = reader.read(number, row)
            if is_parquet(shard) and number == 1:  # Its other rows have the same columns.
                reader.require_columns()
            entry.listed_in, entry.keeps_id = self._parts(shard) if len(self.shards) > 1 else (), True
            yield entry
        reader.require_columns()

    def _parts(self, file: Path) -> tuple[str, ...]:
        return file.absolute().relative_to(self.root).parts


def repeated_id(utterance: str, first: object, second: object) -> EspressoError:
    return EspressoError(
        f"the id {utterance} is repeated: it is in {first}, and again in {second}.",
        f"Give a column of unique ids as --id-column, or --id-column {POSITION} to number the rows of each shard.",
    )


def folder_of(audio: Audio) -> str:
    """The folder of an entry's file. A clip's is the one that its shard gives it, as train/ for train/a.wav."""
    return str(Path(re.sub(r"^.*?#\d+(/|$)", "", audio.source) if isinstance(audio, Clip) else audio.source).parent)


def _rows(shard: Path, reading: Reading) -> Iterator[Cells | str]:
    """Each row, or its problem. The audio stays as the bytes of its file."""
    if is_parquet(shard):
        from espresso_ext.importing.shards.parquet import parquet_rows

        return parquet_rows(shard, reading)
    return shar_rows(shard) if is_shar(shard) else webdataset_rows(shard, reading.columns.get("audio"))


class _ShardReader:
    """Turns one shard's rows into entries. The rows of a tar may differ in their columns, so each is matched anew."""

    def __init__(self, shard: Path, name: str, reading: Reading) -> None:
        self._shard, self._name, self._reading = shard, name, reading
        self._matches: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._rows = RowReader(folders_near(shard, reading))
        self._no_labels = {*reading.ignore_columns, *(_CUT_FIELDS if is_shar(shard) else ())}

    def read(self, number: int, row: Cells | str) -> Entry:
        where = f"{self._shard}, row {number}"
        if isinstance(row, str):
            return Entry(where, problem=row)
        cells = flat_cells(row)
        cells.setdefault(POSITION, f"{self._name}-{number:06d}")
        clips = {name: cell for name, cell in row.items() if isinstance(cell, Stored)}
        if (names := tuple(cells)) not in self._matches:
            self._matches[names] = self._match(names, list(clips))
        # Two columns of clips differ, even if neither has a path.
        shown = {name: [cell] for name, cell in cells.items()} | {name: [f"the audio in {name}"] for name in clips}
        columns = choose_columns(where, shown, self._matches[names], self._reading)
        if "audio" not in columns:
            sample, has = cells.get("key", "it"), some((name for name in cells if name not in ("key", POSITION)), 20)
            remedy = "Give a sample's files the same folder and name, or name its audio with --audio-column"
            return Entry(where, problem=f"{sample} has no audio, only {has}. {remedy}")
        stored, path, clip = clips.get(columns["audio"], Stored()), cells[columns["audio"]], None
        if stored.problem:
            return Entry(where, problem=f"column {columns['audio']}: {stored.problem}")
        if stored.file:  # Its source says where it is, for messages, utt2source and --speaker-pattern.
            source = Path(f"{audio_file(self._shard).absolute()}#{number}", path.lstrip("/"))
            clip = Clip("", str(source), *stored.span, file=stored.file)
        entry = self._rows.entry(where, cells, columns, clip)
        if entry.audio:
            name = entry.audio.utterance or (Path(path).stem if path and "start" not in columns else cells[POSITION])
            entry.audio = replace(entry.audio, utterance=safe_ids([name])[0])
        entry.split = safe_ids([entry.split])[0] if entry.split else None
        entry.recording, entry.is_prepared = stored.recording, is_shar(self._shard)
        taken = {*clips, *columns.values(), *self._no_labels}
        entry.columns = {name: value for name, value in row.items() if name not in taken}
        return entry

    def _match(self, names: tuple[str, ...], clips: list[str]) -> dict[str, list[str]]:
        """A column that holds audio comes before one of paths, and WebDataset's `txt` only before `words`."""
        named, ignored = self._reading.columns, self._reading.ignore_columns
        found = match_columns(names, self._reading)
        if (usable := [name for name in clips if name not in ignored]) and "audio" not in named:
            found["audio"] = ["audio"] if "audio" in usable else usable
        if "txt" in names and "txt" not in ignored and "text" not in named:
            found["text"] = [name for name in found.get("text", []) if name.lower() != "words"] or ["txt"]
        if set(clips) & set(found.get("audio", ())):  # A clip's times usually say from where it was cut.
            found = {role: matches for role, matches in found.items() if role not in _TIMES or role in named}
        columns = {role: matches[0] for role, matches in found.items()}
        self._reading.note_columns(columns, [name for name in names if name != POSITION])
        return found

    def require_columns(self) -> None:
        """The audio, and each column that a flag names, must be in some row of those read."""
        if names := dict.fromkeys(name for names in self._matches for name in names if name != POSITION):
            roles = {role for found in self._matches.values() for role in found}
            require_columns(self._shard, names, roles, self._reading)
