"""A dataset's shards as a stream of entries, each with its audio in memory."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from espresso_ext.data.audio import Audio, Clip, HeldFile
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.data.ids import safe_ids
from espresso_ext.importing.cells import flat_cells
from espresso_ext.importing.columns import (
    Segments,
    entry_of_row,
    folders_near,
    match_columns,
    missing_column,
    note_columns,
)
from espresso_ext.importing.entries import READER_VERSION, Entry, Reading, find_file
from espresso_ext.importing.shards import formats
from espresso_ext.importing.shards.finding import SHARD_NAME, audio_file, find_shards, is_shar
from espresso_ext.importing.shards.formats import Cells
from espresso_ext.importing.toolkits import cut_entry
from espresso_ext.runtime.errors import EspressoError, some

POSITION = "position"
"""A column that every row has: its shard's name and its number there."""
_TIMES = ("start", "end", "duration")
_SET_FOLDERS = ("train", "dev", "valid", "validation", "test")
_CUT_FIELDS = ("id", "recording_id", "channel", "alignment")  # These describe the audio, and are no labels.
_CUT_SLACK = 0.1  # Seconds by which a supervision may pass the end of its cut.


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
            formats.check_ending(shard)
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
        for entry in _ShardReader(shard, SHARD_NAME.sub("", "-".join(parts)), self.reading).entries():
            entry.listed_in, entry.keeps_id = self._parts(shard) if len(self.shards) > 1 else (), True
            if entry.audio:
                entry.audio = replace(entry.audio, utterance=safe_ids([entry.audio.utterance])[0])
            yield entry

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


def _entry(where: str, cells: dict[str, str], columns: dict[str, str], audio: Audio) -> Entry:
    """A split that is not train, dev or test keeps its name, which matters only to the importer."""
    entry = entry_of_row(where, cells, columns, audio)
    if not entry.split and (split := cells.get(columns.get("split", ""))):
        [entry.split] = safe_ids([split])
    return entry


def _shar_entry(where: str, cut: Cells, said: Cells) -> Entry:
    if said and (said["start"] < -_CUT_SLACK or said["start"] + said["duration"] > cut["duration"] + _CUT_SLACK):
        problem = f"supervision {said['id']} crosses the edge of cut {cut['id']}, so the Shar lacks part of its speech"
        return Entry(where, problem=f"{problem}. Export cuts from trim_to_supervisions(keep_overlapping=False)")
    return cut_entry(where, cut, said, [Path()])


def _is_attachment(value: object) -> bool:
    """Whether a custom field describes an array or a recording that lies in another file."""
    return isinstance(value, dict) and not value.keys().isdisjoint({"array", "storage_type", "sources"})


class _ShardReader:
    """Turns one shard's rows into entries. The rows of a tar may differ in their columns, so each is matched anew."""

    def __init__(self, shard: Path, name: str, reading: Reading) -> None:
        self._shard, self._name, self._reading = shard, name, reading
        self._matches: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._segments = Segments()

    def entries(self) -> Iterator[Entry]:
        shard = self._shard
        if is_shar(shard):
            for number, (cut, audio) in enumerate(formats.shar_rows(shard), 1):
                yield from self._of_cut(number, cut, audio)
        else:
            is_table = formats.is_parquet(shard)
            rows = (formats.parquet_rows if is_table else formats.webdataset_rows)(shard, self._reading)
            for number, row in enumerate(rows, 1):
                entry = Entry(self._where(number), problem=row) if isinstance(row, str) else self._of_row(number, row)
                if is_table and number == 1:  # Its other rows have the same columns.
                    self._require_columns()
                yield entry
        self._require_columns()

    def _where(self, number: int) -> str:
        return f"{self._shard}, row {number}"

    def _source(self, number: int, audio: Cells) -> Path:
        """Where a clip is, for messages, utt2source and --speaker-pattern."""
        name = str(audio.get("path") or "").lstrip("/")
        return Path(f"{audio_file(self._shard).absolute()}#{number}", name)

    def _of_row(self, number: int, row: Cells) -> Entry:
        clips = {name: cell for name, cell in row.items() if isinstance(cell, dict) and "bytes" in cell}
        values = {name: cell for name, cell in row.items() if name not in clips}
        cells = flat_cells(values)
        cells |= {name: str(clip.get("path") or "") for name, clip in clips.items()}
        columns, where = self._columns(number, cells, list(clips)), self._where(number)
        if "audio" not in columns:
            sample, has = cells.get("key", "it"), some((name for name in cells if name not in ("key", POSITION)), 20)
            remedy = "Give a sample's files the same folder and name, or name its audio with --audio-column"
            return Entry(where, problem=f"{sample} has no audio, only {has}. {remedy}")
        clip, name = clips.get(columns["audio"]), cells[columns["audio"]]
        if clip is not None:  # Its times usually say from where in a longer recording it was cut.
            columns = {role: column for role, column in columns.items() if role not in _TIMES or self._is_named(role)}
        if clip and "problem" in clip:
            return Entry(where, problem=f"column {columns['audio']}: {clip['problem']}")
        if clip and clip["bytes"] is not None:
            audio: Audio = Clip("", str(self._source(number, clip)), file=HeldFile(clip["bytes"]))
        elif name:
            roots = folders_near(self._shard, self._reading)
            file = next(filter(None, (find_file(root, name) for root in roots)), roots[0] / name)
            audio = Audio.of_file("", file.absolute())
        else:
            return Entry(where, problem="its audio is empty")
        entry = _entry(where, cells, columns, audio)
        entry.columns = self._unused(values, columns)
        if not isinstance(audio, Clip):
            self._segments.check(entry, columns)
        if entry.audio and not entry.audio.utterance:
            is_named = name and "start" not in columns
            entry.audio = replace(entry.audio, utterance=Path(name).stem if is_named else cells[POSITION])
        return entry

    def _of_cut(self, number: int, cut: Cells, audio: Cells) -> Iterator[Entry]:
        """An entry for each supervision. Its columns are its own fields, and its and the cut's custom ones."""
        where, source, file = self._where(number), self._source(number, audio), HeldFile(audio["bytes"])
        try:
            if audio["bytes"] is None:
                raise EspressoError("it has no audio")
            for each in cut["recording"]["sources"]:
                each.update(type="file", source=str(source))
            supervisions: list[Cells] = cut.get("supervisions") or [{}]
            entries = [_shar_entry(where, cut, said) for said in supervisions]
        except (EspressoError, KeyError, TypeError, AttributeError, ValueError) as error:
            yield Entry(where, problem=f"the cut cannot be used ({error})")
            return
        for place, (entry, said) in enumerate(zip(entries, supervisions, strict=True), 1):
            if not entry.audio:
                yield entry
                continue
            fields = {name: value for name, value in said.items() if name not in (*_TIMES, "custom")}
            row = (cut.get("custom") or {}) | (said.get("custom") or {}) | fields
            cells = flat_cells(row | {"id": entry.audio.utterance, "recording": source})
            columns = self._columns(number, cells, ["recording"])
            if len(entries) > 1:
                cells[POSITION] += f"-{place}"
            columns = {role: column for role, column in columns.items() if role not in _TIMES}
            found = _entry(where, cells, columns, Clip(**vars(entry.audio), file=file))
            labels = {name: value for name, value in row.items() if not (name in _CUT_FIELDS or _is_attachment(value))}
            found.columns = self._unused(labels, columns)
            yield replace(found, recording=entry.recording if len(entries) == 1 else cut["id"], is_prepared=True)

    def _unused(self, values: Cells, columns: dict[str, str]) -> Cells:
        taken = {*columns.values(), *self._reading.ignore_columns}
        return {name: value for name, value in values.items() if name not in taken}

    def _columns(self, number: int, cells: dict[str, str], clips: list[str]) -> dict[str, str]:
        """Each role's column in this row. `cells` gains the column `POSITION`."""
        cells.setdefault(POSITION, f"{self._name}-{number:06d}")
        if (names := tuple(cells)) not in self._matches:
            self._matches[names] = self._match(list(cells), clips)
        columns = {}
        for role, matches in self._matches[names].items():
            if role == "text" and self._reading.no_text:
                continue
            filled = [name for name in matches if cells[name]] or matches
            columns[role] = filled[0]
            if len(filled) > 1 and (role == "audio" or len({cells[name] for name in filled}) > 1):
                raise EspressoError(
                    f"{self._where(number)}: the {role} could be in column {' or '.join(filled)}.",
                    f"Choose one with --{role}-column, as in --{role}-column {filled[0]}.",
                )
        return columns

    def _match(self, names: list[str], clips: list[str]) -> dict[str, list[str]]:
        """A column that holds audio comes before one of paths, and WebDataset's `txt` only before `words`."""
        reading = self._reading
        found = match_columns(names, reading)
        if (usable := [name for name in clips if name not in reading.ignore_columns]) and not self._is_named("audio"):
            found["audio"] = ["audio"] if "audio" in usable else usable
        if "txt" in names and "txt" not in reading.ignore_columns and not self._is_named("text"):
            found["text"] = [name for name in found.get("text", []) if name.lower() != "words"] or ["txt"]
        used = {POSITION, *(name for matches in found.values() for name in matches)}
        columns = {role: matches[0] for role, matches in found.items()}
        note_columns(reading, columns, [name for name in names if name not in used])
        return found

    def _is_named(self, role: str) -> bool:
        return role in self._reading.columns

    def _require_columns(self) -> None:
        """The audio, and each column that a flag names, must be in some row of those read."""
        for role in ("audio", *self._reading.columns):
            if self._matches and not any(role in found for found in self._matches.values()):
                names = dict.fromkeys(name for names in self._matches for name in names if name != POSITION)
                raise missing_column(self._shard, role, names, self._reading)
