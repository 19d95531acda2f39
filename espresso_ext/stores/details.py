"""What is known of a store's utterances besides their frames: their durations, transcripts, speakers and splits."""

import argparse
from pathlib import Path
from typing import Any

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import from_zero
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.rows import has_token_rows, read_rows

Details = dict[str, dict[str, Any]]
"""Each column's value for each utterance that has one."""

_TABLES = {
    "duration": ("utt2dur", "utterance seconds"),
    "text": ("text", "utterance [words...]"),
    "speaker": ("utt2spk", "utterance speaker"),
    "split": ("utt2split", "utterance split"),
}


def read_details(store: Store, data: DataDir | None) -> Details:
    """A data dir's tables come first, and then those beside the store's files or the columns of its own rows."""
    details = _from_rows(store.path) if has_token_rows(store.path) else _from_tables(store.path)
    if data:
        details |= _from_tables(data.path) | {"duration": data.stated_durations()}
    if len(set(details.get("split", {}).values())) == 1:  # The file's name says as much.
        del details["split"]
    seconds = {key: _seconds(value, key, store.path) for key, value in details.get("duration", {}).items()}
    return {"duration": seconds} | {name: details[name] for name in _TABLES if name != "duration" and details.get(name)}


def _from_tables(folder: Path) -> Details:
    return {
        name: read_table(folder / file, layout) for name, (file, layout) in _TABLES.items() if (folder / file).is_file()
    }


def _from_rows(file: Path) -> Details:
    details: Details = {name: {} for name in _TABLES}
    for _, row in read_rows(file, ["id", *_TABLES]):
        for name in _TABLES:
            if row.get(name) is not None:
                details[name][str(row["id"])] = str(row[name])
    return details


def _seconds(value: object, utterance: str, holder: Path) -> float:
    try:
        return from_zero(str(value))
    except argparse.ArgumentTypeError:
        raise EspressoError(
            f"{holder} gives {utterance} the duration {value!r}.", "Give seconds, as in 2.25."
        ) from None
