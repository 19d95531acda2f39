"""Telling what kind of corpus a path holds."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from espresso_ext.data.audio import SUFFIXES, Audio
from espresso_ext.data.importing import table, toolkits
from espresso_ext.data.importing.entries import Entry, Reading, set_named
from espresso_ext.data.importing.folder import read_folder
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import read_lines

_LISTS = (".csv", ".tsv", ".jsonl", ".json", ".jsonl.gz", ".json.gz")
_BINARY = (".xls", ".xlsx", ".ods", ".parquet", ".arrow", ".zip", ".tar", ".tgz", ".tar.gz")


def read_source(source: Path, reading: Reading) -> Iterator[Entry]:
    if not source.exists():
        raise EspressoError(f"{source} is missing.", "Give a folder of recordings, a table or a manifest.")
    if source.name == "wav.scp" or (source / "wav.scp").exists():
        reading.notes.append("a Kaldi data dir")
        return toolkits.read_kaldi(source if source.is_dir() else source.parent)
    return _read_dir(source, reading) if source.is_dir() else _read_file(source, reading)


def _read_file(file: Path, reading: Reading) -> Iterator[Entry]:
    if file.suffix.lower() in SUFFIXES:
        return iter([Entry(str(file), Audio.of_file("", file.absolute()))])
    if file.name.lower().endswith(_BINARY):
        raise EspressoError(f"{file} is no text table.", "Unpack it, or save it as CSV in UTF-8.")
    kind = _kind(file, reading)
    if kind in toolkits.LHOTSE_KINDS:
        reading.notes.append(f"lhotse's {kind}")
        return toolkits.read_lhotse(file, kind)
    if kind == "fairseq":
        reading.notes.append("fairseq's tsv")
        return toolkits.read_fairseq(file, reading)
    return table.read_rows(
        file, table.json_rows(file) if _is_json(file) else table.delimited_rows(file, reading), reading
    )


def _is_json(file: Path) -> bool:
    return ".json" in "".join(file.suffixes[-2:]).lower() or next(read_lines(file), (0, ""))[1].startswith("{")


def _kind(file: Path, reading: Reading) -> str | None:
    """None for a file that shows no sign of listing recordings."""
    if _is_json(file):
        first = next((row for _, row in islice(table.json_rows(file), 30) if isinstance(row, dict)), {})
        return toolkits.lhotse_kind(first) or ("table" if table.has_audio(list(first), reading) else None)
    header = table.find_header(file, reading)
    top = [line for _, line in islice(read_lines(file), 30)]
    is_named = header and len(header[2]) > 1 and header[2] != table.UNNAMED[: len(header[2])]
    return "fairseq" if not is_named and toolkits.is_fairseq(file, top) else "table" if header else None


def _read_dir(folder: Path, reading: Reading) -> Iterator[Entry]:
    """Its lists of recordings, or else those in its folders that are named for sets, or else its audio."""
    parts = _lists_in(folder, reading)
    if not parts:
        inner = [each for each in sorted(folder.iterdir()) if each.is_dir() and each.name[0] != "."]
        named = [each for each in inner if set_named(each.name)]
        if any((each / "wav.scp").exists() or _lists_in(each, Reading(reading.columns)) for each in named):
            exact = {each.name for each in named} >= {"train"} and all((each / "wav.scp").exists() for each in named)
            # Kaldi's data/ also has subsets and copies of its sets, such as train_sp.
            parts = [each for each in named if not exact or not each.name.startswith("train_")]
            if others := [each.name for each in inner if each not in parts]:
                reading.warnings.append(f"took no list of recordings from {some(others)} in {folder}.")
    if not parts:
        yield from read_folder(folder, reading)
        return
    reading.notes.append(f"from {some((each.name for each in parts), 10)}")
    for part in parts:
        for entry in read_source(part, reading):
            entry.split = entry.split or (set_named(part.name) if len(parts) > 1 else None)
            yield entry


def _lists_in(folder: Path, reading: Reading) -> list[Path]:
    """Those that are named for sets or, if none is, the only one."""
    files = [file for file in sorted(folder.iterdir()) if file.name.lower().endswith(_LISTS) and file.name[0] != "."]
    files = [file for file in files if not any(file.with_suffix(suffix).exists() for suffix in SUFFIXES)]
    kinds: dict[Path, str | None] = dict.fromkeys(files)
    for file in files:
        with suppress(EspressoError):
            kinds[file] = _kind(file, reading)
    for file in files:  # One with such a name is meant as the list, so reading it is to say what is wrong with it.
        if not any(kinds.values()) and file.stem.lower() in ("metadata", "train"):
            return [file]
    if others := [file.name for file, kind in kinds.items() if not kind]:
        unread = f"{folder} has tables in which no recordings were found: {some(others)}. Give one itself to see why."
        reading.warnings += [unread] * (not any(kinds.values()))
    # lhotse's cuts repeat its supervisions, which stand for their recordings.
    best = next((kind for kind in ("supervisions", "cuts") if kind in kinds.values()), "recordings")
    lists = [file for file, kind in kinds.items() if kind == best or kind in ("table", "fairseq")]
    chosen = [file for file in lists if set_named(file.name)]
    chosen = chosen or [file for file in lists if file.stem.lower() in ("metadata", "validated")] or lists
    if len(chosen) > 1 and not set_named(chosen[0].name):
        raise EspressoError(
            f"{folder} has several lists of recordings: {some(file.name for file in chosen)}.",
            "Give the one to import, or name them train, dev and test.",
        )
    if skipped := [file.name for file in lists if file not in chosen]:
        reading.warnings.append(f"did not read {some(skipped)}. To import one, give it in place of the folder.")
    return chosen
