"""Telling what kind of corpus a path holds."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from espresso_ext.importing import rows, toolkits
from espresso_ext.importing.annotations.utterances import ANNOTATION_SUFFIXES, cut_by_annotations, with_companions
from espresso_ext.importing.columns import match_columns, read_table
from espresso_ext.importing.entries import AUDIO_NAME, Entry, Reading, set_named
from espresso_ext.importing.folder import read_folder, walk
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.importing.shards.finding import is_shar
from espresso_ext.runtime.errors import EspressoError, some

_LISTS = (".csv", ".tsv", ".jsonl", ".json", ".jsonl.gz", ".json.gz")
_BINARY = (".xls", ".xlsx", ".ods", ".zip", ".arrow")


def find_dataset(paths: Sequence[Path], reading: Reading, skip_bad: bool) -> Dataset | None:
    """The shards at `paths`. In a folder, a table or a manifest comes before Parquet files and tars."""
    dataset = Dataset.find(paths, reading, skip_bad)
    if len(paths) > 1 and not dataset:
        raise EspressoError(f"there are {len(paths)} sources: {some(map(str, paths))}.", "Give one, or only shards.")
    if dataset and len(paths) == 1 and paths[0].is_dir() and not any(map(is_shar, dataset.shards)):
        lists = [file for file in paths[0].glob("[!.]*") if file.name.lower().endswith(_LISTS)]
        with suppress(EspressoError):
            return None if any(_kind(file, reading) for file in lists) else dataset
    return dataset


def read_source(source: Path, reading: Reading) -> Iterable[Entry]:
    if not source.exists():
        raise EspressoError(f"{source} is missing.", "Give a folder of recordings, a table or a manifest.")
    reading.used.add(source)
    if source.name == "wav.scp" or (source / "wav.scp").exists():
        return toolkits.read_kaldi(source if source.is_dir() else source.parent, reading)
    if source.is_dir():
        return _read_dir(source, reading)
    if AUDIO_NAME.search(source.name) or source.suffix.lower() in ANNOTATION_SUFFIXES:
        files = with_companions(source)
        return cut_by_annotations(read_folder(source.parent, files, reading), files, reading)
    if source.name.lower().endswith(_BINARY):
        raise EspressoError(f"{source} is not a text table.", "Unpack it, or save it as CSV in UTF-8 or as Parquet.")
    kind = _kind(source, reading)
    if kind in toolkits.LHOTSE_KINDS:
        return toolkits.read_lhotse(source, kind, reading)
    if kind == "fairseq":
        return toolkits.read_fairseq(source, reading)
    found = rows.json_rows(source) if rows.is_json(source) else rows.delimited_rows(source, reading)
    return read_table(source, list(found), reading)


def _kind(file: Path, reading: Reading) -> str | None:
    """The layout of a list of recordings, or None for any other file."""
    if rows.is_json(file):
        first = next((row for _, row in islice(rows.json_rows(file), 30) if isinstance(row, dict)), {})
        return toolkits.lhotse_kind(first) or ("table" if match_columns(first, reading).get("audio") else None)
    header = rows.find_header(file, reading)
    has_names = header and len(header.names) > 1 and header.names[0] != "1"
    if not has_names and toolkits.is_fairseq(file):
        return "fairseq"
    return "table" if header else None


def _read_dir(folder: Path, reading: Reading) -> list[Entry]:
    """Read the lists of recordings in the folder, or else those below it, or else the audio itself."""
    files, entries = list(walk(folder, set())), []
    parts = _lists_in(folder, reading) or _lists_below(folder, files, reading)
    for part in parts:
        for entry in read_source(part, reading):
            entry.listed_in = (part.relative_to(folder).parts if len(parts) > 1 else ()) + entry.listed_in
            entries.append(entry)
    if not parts:
        entries = cut_by_annotations(read_folder(folder, files, reading), files, reading)
    heard = {Path(entry.audio.source) for entry in entries if entry.audio}
    read = reading.used - {folder}  # A subfolder that was read has named its own unused files.
    if unused := [file for file in files if not read & {file, file.parent} and file.absolute() not in heard]:
        names = sorted((str(file.relative_to(folder)) for file in unused), key=lambda name: name.count("/"))
        reading.note("ignored", f"{len(names)} files in {folder}: {some(names, 10)}")
    return entries


def _lists_below(folder: Path, files: list[Path], reading: Reading) -> list[Path]:
    """The subfolders that are named for sets and hold lists, and any other metadata table at any depth."""
    named = [each for each in sorted(folder.glob("[!.]*")) if each.is_dir() and set_named(each.name)]
    if (folder / "train/wav.scp").exists():  # Kaldi's data/ also has subsets and copies, such as train_sp.
        named = [each for each in named if not each.name.startswith("train_")]
    if not any((each / "wav.scp").exists() or _lists_in(each, reading) for each in named):
        named = []
    tables = [file for file in files if file.name.lower() in (f"metadata{suffix}" for suffix in _LISTS)]
    return named + [file for file in tables if not set(named) & set(file.parents) and _kind(file, reading)]


def _lists_in(folder: Path, reading: Reading) -> list[Path]:
    """The folder's lists that are named for sets or, if none is, its only list."""
    files = sorted(folder.glob("[!.]*"))
    stems = {file.stem for file in files if AUDIO_NAME.search(file.name)}
    kinds = dict.fromkeys(file for file in files if file.name.lower().endswith(_LISTS) and file.stem not in stems)
    for file in kinds:
        with suppress(EspressoError):
            kinds[file] = _kind(file, reading)
    if not any(kinds.values()):  # A file with such a name is meant as the list. Reading it says what is wrong with it.
        return [file for file in kinds if file.stem.lower() in ("metadata", "train")][:1]
    # Of lhotse's manifests one kind is enough, since cuts repeat the supervisions, which refer to the recordings.
    best = next((kind for kind in ("supervisions", "cuts") if kind in kinds.values()), "recordings")
    lists = [file for file, kind in kinds.items() if kind in (best, "table", "fairseq")]
    chosen = [file for file in lists if set_named(file.name)]
    chosen = chosen or [file for file in lists if file.stem.lower() in ("metadata", "validated")] or lists
    if len(chosen) > 1 and not set_named(chosen[0].name):
        raise EspressoError(
            f"{folder} has several lists of recordings: {some(file.name for file in chosen)}.",
            "Give the one to import, or name them train, dev and test.",
        )
    return chosen
