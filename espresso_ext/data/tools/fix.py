"""Making a data dir's tables agree, in place."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from espresso_ext.data.datadir import Tables, keep, table_names, write_tables
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import read_lines, write_lines
from espresso_ext.runtime.ownership import new_backup

_COMPLETE_OR_ABSENT = ("utt2dur", "utt2source", "utt2lang", "utt2uniq", "utt2num_frames", "feats.scp", "vad.scp")
"""Tools expect a line for every utterance in these tables."""


def fix_data_dir(folder: Path, unwanted: Mapping[str, str]) -> str:
    """Keep the utterances that wav.scp, segments, utt2spk and text all list. The old files are copied to .backup.

    `unwanted` has other utterances to leave out, with the reasons.
    """
    if not (folder / "wav.scp").exists():
        raise EspressoError(f"{folder} has no wav.scp.", "Give a Kaldi data dir, or make one with import_data.py.")
    tables = {name: _agreed_lines(folder / name) for name in table_names(folder)}
    listings = ("segments" if "segments" in tables else "wav.scp", "text", "utt2spk")
    everyone = sorted({key for name in listings for key in tables.get(name, ())})
    reasons = {key: f"is not in {name}" for key in everyone if (name := _lacking(tables, key))} | dict(unwanted)
    if not (kept := [key for key in everyone if key not in reasons]):
        found = some(f"{key} {reason}" for key, reason in reasons.items()) or "it has none"
        raise EspressoError(f"no utterance of {folder} would be left: {found}.", "Give all its tables the same ids.")

    backup = new_backup(folder)
    write_lines(backup / "left_out.txt", (f"{key} {reason}" for key, reason in reasons.items()))
    for name in [*tables, "spk2utt"]:
        if (folder / name).exists():
            shutil.copyfile(folder / name, backup / name)
    tables = keep(tables, kept)
    for name in _COMPLETE_OR_ABSENT:
        if name in tables and len(tables[name]) < len(kept):
            warn(f"removed {folder / name}, which lacks some utterances. No step needs it, and {backup} has a copy.")
            (folder / name).unlink()
            del tables[name]
    write_tables(folder, tables)
    if reasons:
        warn(f"left out {len(reasons)}: {some(f'{key} {reason}' for key, reason in reasons.items())}.")
    return (
        f"kept {len(kept)} of {len(everyone)} utterances; the old tables are in {backup}. "
        "The audio was not checked: import_data.py --skip-bad leaves out bad recordings."
    )


def _lacking(tables: Tables, key: str) -> str | None:
    """The name of a table that lacks the utterance, if any does."""
    for name in ("segments", "utt2spk", "text"):
        if name in tables and key not in tables[name]:
            return name
    recording = tables["segments"][key].split()[0] if "segments" in tables else key
    return None if recording in tables["wav.scp"] else "wav.scp"


def _agreed_lines(file: Path) -> dict[str, str]:
    """Each key's value. A key is skipped if it has several, or if it has none and the table is not `text`."""
    table, differing = dict[str, str](), set()
    for _, line in read_lines(file):
        key, value = [*line.split(maxsplit=1), ""][:2]
        if (value or file.name == "text") and table.setdefault(key, value) != value:
            differing.add(key)
    if differing:
        warn(f"{file} has differing lines for {some(sorted(differing))}, so none of those lines is kept.")
    return {key: value for key, value in table.items() if key not in differing}
