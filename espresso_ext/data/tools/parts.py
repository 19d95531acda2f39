"""Making data dirs from other data dirs: a subset, a union, and the parts of a split."""

import random
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path

from espresso_ext.data.datadir import DataDir, Tables, keyed_by, table_names, write_tables
from espresso_ext.data.tables import read_table
from espresso_ext.data.tools.splits import SETS
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files, read_lines, write_lines
from espresso_ext.runtime.output import Output, Result, discard, make_together


def read_tables(folder: Path) -> Tables:
    """Every table of a data dir, except spk2utt."""
    return {name: read_table(folder / name, "key [value...]") for name in table_names(folder)}


def tables_id(data: DataDir) -> str:
    """A fingerprint of every table that `read_tables` reads."""
    names = table_names(data.path)
    return digest([names, digest_files(*(data.path / name for name in names))])


def keep(tables: Tables, utterances: Collection[str]) -> Tables:
    """The tables with only the lines of these utterances, their recordings and their speakers."""
    utterances = set(utterances)
    recordings = {tables["segments"][key].split()[0] for key in utterances} if "segments" in tables else utterances
    speakers = {tables.get("utt2spk", {}).get(key, key) for key in utterances}
    wanted = {"utterance": utterances, "recording": recordings, "speaker": speakers}
    return {name: {key: table[key] for key in wanted[keyed_by(name)] if key in table} for name, table in tables.items()}


def _write_part(tables: Tables, seconds: dict[str, float], utterances: Collection[str], out: Output) -> Result:
    write_tables(out.work, part := keep(tables, utterances))
    hours = sum(seconds[key] for key in utterances) / 3600
    speakers = set(part.get("utt2spk", {}).values())
    note = f", speakers: {len(speakers)}" if speakers and speakers != set(utterances) else ""
    return {"summary": f"{len(utterances)} of {len(seconds)} utterances, {hours:.2f} hours{note}"}


def subset_data_dir(
    data: DataDir,
    hours: float | None,
    utterances: int | None,
    listed: Collection[str] | None,
    shortest: bool,
    seed: int,
    out_dir: Path,
) -> Result:
    """Write a subset of random utterances, or of the shortest, chosen from `listed` if that is given.

    `hours` and `utterances` are upper limits, but at least one utterance is kept.
    """
    tables = read_tables(data.path)

    def build(out: Output) -> Result:
        seconds = data.stated_durations()
        keys = list(seconds) if listed is None else sorted(listed)
        order = sorted(keys, key=seconds.__getitem__) if shortest else random.Random(seed).sample(keys, len(keys))
        totals = accumulate(seconds[key] for key in order)
        kept = [key for key, total in zip(order, totals, strict=True) if hours is None or total <= 3600 * hours]
        return _write_part(tables, seconds, kept[:utterances] or order[:1], out)

    settings = {"hours": hours, "shortest": shortest, "seed": seed, "count": utterances}
    inputs = {"data": tables_id(data), "audio": data.audio_id()}
    if listed is not None:
        inputs["listed"] = digest(sorted(listed))
    return Output(out_dir, "subset_data_dir", settings, inputs, editable=True).make(build)


def listed_utterances(data: DataDir, file: Path, by_speaker: bool) -> set[str]:
    """The utterances that a list names, or those of the speakers that it names. Only a line's first field counts."""
    names = {line.split()[0] for _, line in read_lines(file)}
    owners = data.speakers() if by_speaker else {key: key for key in data.audio}
    if (unknown := names - set(owners.values())) or not names:
        raise EspressoError(
            f"{data.path} lacks {some(sorted(unknown))}, which {file} names." if unknown else f"{file} is empty.",
            f"List one of its {'speakers' if by_speaker else 'utterances'} on each line.",
        )
    return {key for key, owner in owners.items() if owner in names}


def write_parts(
    data: DataDir, parts: dict[str, list[str]], out_dir: Path, left_out: dict[str, dict[str, str]] | None = None
) -> None:
    """Write a data dir in `out_dir` for each of `parts`, and remove those that only an earlier split had.

    `left_out` has, for a part, the utterances that were taken out of it and the reasons.
    """
    tables, step = read_tables(data.path), "split_data_dir"
    inputs = {"data": tables_id(data)}
    outputs = [
        Output(out_dir / name, step, {}, inputs | {"utterances": digest(keys)}, editable=True)
        for name, keys in parts.items()
    ]

    def write(out: Output) -> Result:
        result = _write_part(tables, data.stated_durations(), parts[out.path.name], out)
        if lines := [f"{key} {reason}" for key, reason in sorted((left_out or {}).get(out.path.name, {}).items())]:
            write_lines(out.work / "left_out.txt", lines)
            result["warnings"] = [f"left out {len(lines)}, which left_out.txt lists: {some(lines, 3)}."]
        return result

    def build(stale: list[Output]) -> list[Result]:
        return list(map(write, stale))

    make_together(outputs, build)
    is_numbered = next(iter(parts)).isdecimal()
    for folder in sorted(out_dir.iterdir()):
        if folder.name not in parts and (folder.name.isdecimal() if is_numbered else folder.name in SETS):
            discard(folder, step, [data.path])


def combine_data_dirs(sources: list[DataDir], out_dir: Path) -> Result:
    """Join data dirs. An utterance that several of them have is kept once, if they agree on it."""

    def build(out: Output) -> Result:
        every = [read_tables(data.path) for data in sources]
        for data, tables in zip(sources, every, strict=True):
            data.validate(needs_text=False)
            if "segments" not in tables and any("segments" in each for each in every):
                tables["segments"] = {key: f"{key} 0 {seconds:.6f}" for key, seconds in data.durations().items()}
        shared = [name for name in every[0] if all(name in tables for tables in every)]
        joined: Tables = {name: {} for name in shared}
        for data, tables in zip(sources, every, strict=True):
            for name in shared:
                if clash := [key for key, value in tables[name].items() if joined[name].get(key, value) != value]:
                    raise EspressoError(
                        f"{data.path / name} and an earlier data dir differ on {some(clash)}.",
                        "Give the utterances and recordings of each data dir ids of their own.",
                    )
                joined[name] |= tables[name]
        write_tables(out.work, joined)
        lost = sorted({name for tables in every for name in tables} - set(shared))
        total, given = len(joined.get("segments", joined["wav.scp"])), sum(len(data.audio) for data in sources)
        warnings = [f"left out {some(lost)}, which only some of the data dirs have."] if lost else []
        if given > total:
            warnings.append(f"{given - total} utterances are in more than one data dir, and are kept once.")
        return {"summary": f"{total} utterances from {len(sources)} data dirs", "warnings": warnings}

    inputs = {"data": digest(list(map(tables_id, sources))), "audio": digest([data.audio_id() for data in sources])}
    return Output(out_dir, "combine_data_dirs", {}, inputs, editable=True).make(build)
