"""Data dirs made of other data dirs: a subset, a union, a split, and a mended one."""

import random
from collections.abc import Collection
from functools import partial
from itertools import accumulate
from pathlib import Path

from espresso_ext.data.datadir import BY_RECORDING, BY_UTTERANCE, TABLES, DataDir, Tables, write_tables
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files, read_lines
from espresso_ext.runtime.output import Output, Result


def read_tables(folder: Path) -> Tables:
    return {name: read_table(folder / name, "key [value...]") for name in TABLES if (folder / name).exists()}


def keep(tables: Tables, utterances: Collection[str]) -> Tables:
    """The lines of these utterances, and of their recordings and speakers."""
    utterances = set(utterances)
    recordings = {tables["segments"][key].split()[0] for key in utterances} if "segments" in tables else utterances
    speakers = {speaker for key, speaker in tables.get("utt2spk", {}).items() if key in utterances}
    wanted = dict.fromkeys(BY_UTTERANCE, utterances) | dict.fromkeys(BY_RECORDING, recordings)
    return {
        name: {key: table[key] for key in wanted.get(name, speakers) if key in table} for name, table in tables.items()
    }


def write_part(
    tables: Tables, seconds: dict[str, float], utterances: Collection[str], note: str, out: Output
) -> Result:
    write_tables(out.work, keep(tables, utterances))
    hours = sum(seconds[key] for key in utterances) / 3600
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
    """Of those `listed`, random utterances or the shortest, up to `hours` and that many, and at least one."""

    def build(out: Output) -> Result:
        seconds = data.durations()
        keys = list(seconds) if listed is None else sorted(listed)
        order = sorted(keys, key=seconds.__getitem__) if shortest else random.Random(seed).sample(keys, len(keys))
        totals = accumulate(seconds[key] for key in order)
        kept = [key for key, total in zip(order, totals, strict=True) if hours is None or total <= 3600 * hours]
        return write_part(read_tables(data.path), seconds, kept[:utterances] or order[:1], "", out)

    settings = {"hours": hours, "shortest": shortest, "seed": seed} | ({"count": utterances} if utterances else {})
    inputs = {"data": data.id()} | ({} if listed is None else {"listed": digest(sorted(listed))})
    return Output(out_dir, "subset_data_dir", settings, inputs).make(build)


def listed_utterances(data: DataDir, file: Path, by_speaker: bool) -> set[str]:
    """Those that the first fields of the file's lines name, or whose speakers they name."""
    names = {line.split()[0] for _, line in read_lines(file)}
    owners = data.speakers() if by_speaker else {key: key for key in data.audio}
    if (unknown := names - set(owners.values())) or not names:
        raise EspressoError(
            f"{data.path} lacks {some(sorted(unknown))}, which {file} names." if unknown else f"{file} is empty.",
            f"List one of its {'speakers' if by_speaker else 'utterances'} on each line.",
        )
    return {key for key, owner in owners.items() if owner in names}


def write_parts(data: DataDir, parts: dict[str, list[str]], out_dir: Path) -> None:
    """A data dir in `out_dir` for each of `parts`."""
    tables = read_tables(data.path)
    seconds, identity = data.stated_durations(), digest(tables)
    for name, keys in parts.items():
        speakers = {tables["utt2spk"][key] for key in keys} if "utt2spk" in tables else ()
        build = partial(
            write_part,
            tables,
            seconds,
            keys,
            f", speakers: {len(speakers)}" * (set(speakers) != set(keys) and bool(speakers)),
        )
        Output(out_dir / name, "split_data_dir", {}, {"data": identity, "utterances": digest(keys)}).make(build)


def combine_data_dirs(sources: list[DataDir], out_dir: Path) -> Result:
    def build(out: Output) -> Result:
        every = [read_tables(data.path) for data in sources]
        for data, tables in zip(sources, every, strict=True):
            data.validate(needs_text=False)
            if "segments" not in tables and any("segments" in each for each in every):
                tables["segments"] = {key: f"{key} 0 {seconds:.6f}" for key, seconds in data.durations().items()}
        shared = [name for name in TABLES if all(name in tables for tables in every)]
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
        warnings = [f"left out {some(lost)}, which only some of the data dirs have."] * bool(lost)
        warnings += [f"{given - total} utterances are in more than one data dir, and are kept once."] * (given > total)
        return {"summary": f"{total} utterances from {len(sources)} data dirs", "warnings": warnings}

    files = [data.path / name for data in sources for name in TABLES if (data.path / name).exists()]
    return Output(out_dir, "combine_data_dirs", {}, {"data": digest_files(*files)}).make(build)
