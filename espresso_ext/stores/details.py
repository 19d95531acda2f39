"""What is known of a store's utterances besides their frames, such as their durations, transcripts and splits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from espresso_ext.data.datadir import DataDir, keyed_by, table_names
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import reading
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.values import from_zero
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.rows import has_token_rows, read_rows

Details = dict[str, dict[str, Any]]
"""Each column's value for each utterance that has one."""

TABLES = {
    "duration": ("utt2dur", "utterance seconds"),
    "text": ("text", "utterance [words...]"),
    "speaker": ("utt2spk", "utterance speaker"),
    "split": ("utt2split", "utterance split"),
}
OTHER_COLUMNS = "columns.jsonl"
"""In a store's folder, a dataset's other columns, such as gender. A line has an utterance's `id` and its values."""
_OWN_COLUMNS = ("id", "codes", "durations", *TABLES)
_NOT_LABELS = ("utt2source", "utt2uniq", "utt2num_frames", "reco2dur", "reco2file_and_channel")


def read_details(store: Store, data: DataDir | None) -> Details:
    """A data dir's tables come first, and then those beside the store's files or the columns of its own rows."""
    details = _from_rows(store.path) if has_token_rows(store.path) else _from_tables(store.path)
    if (store.path / OTHER_COLUMNS).is_file():
        details |= _from_rows(store.path / OTHER_COLUMNS)
    if data:
        details |= _labels(data) | _from_tables(data.path) | {"duration": dict(data.stated_durations())}
    if len(set(map(details.get("split", {}).get, store))) == 1:  # The file's name says as much.
        details.pop("split", None)
    for key, value in details.get("duration", {}).items():
        with reading(f"the duration of {key} in {store.path}", "Give seconds, as in 2.25."):
            details["duration"][key] = from_zero(str(value))
    return {name: details[name] for name in (*TABLES, *details) if details.get(name)}


def splits_of(data: DataDir) -> dict[str, str]:
    """The utt2split that a store of the data dir must keep. It is empty if all the utterances are of one split."""
    splits = read_table(data.path / "utt2split", "utterance split") if (data.path / "utt2split").exists() else {}
    return splits if len(set(map(splits.get, data.audio))) > 1 else {}


def split_inputs(splits: Mapping[str, str]) -> dict[str, str]:
    """The input that a step gains by keeping these splits."""
    return {"splits": digest(splits)} if splits else {}


def column_name(name: str) -> str:
    """The name under which a corpus's column is kept. It gives way to a column of ours."""
    return f"original_{name}" if name in _OWN_COLUMNS else name


def _from_tables(folder: Path) -> Details:
    return {
        name: read_table(folder / file, layout) for name, (file, layout) in TABLES.items() if (folder / file).is_file()
    }


def _labels(data: DataDir) -> Details:
    """A column for each of the data dir's other tables: `gender` for spk2gender, and `lang` for utt2lang."""
    owners = {"utterance": {}, "speaker": data.speakers_if_any(), "recording": data.recording_of}
    others = set(table_names(data.path)) - {*_NOT_LABELS, *(file for file, _ in TABLES.values())}
    labels: Details = {}
    for name in sorted(name for name in others if not name.endswith(".scp") and name != "segments"):
        table, owner = read_table(data.path / name, "key [value...]"), owners[keyed_by(name)]
        column = column_name(name.partition("2")[2].removesuffix(".txt"))
        labels[name if column in labels else column] = {key: table.get(owner.get(key, key)) for key in data.audio}
    return labels


def _from_rows(file: Path) -> Details:
    details: Details = {}
    for _, row in read_rows(file, lambda name: name not in ("codes", "durations")):
        key = str(row.pop("id"))
        for name, value in row.items():
            if value is not None:
                details.setdefault(name, {})[key] = str(value) if name in TABLES else value
    return details
