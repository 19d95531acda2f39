"""Making a data dir of some of another's utterances."""

import random
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path

from espresso_ext.data.datadir import DataDir, Tables, keep, read_tables, write_tables
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, read_lines
from espresso_ext.runtime.output import Output, Result


def write_subset(tables: Tables, seconds: dict[str, float], utterances: Collection[str], out: Output) -> Result:
    write_tables(out.work, part := keep(tables, utterances))
    hours = sum(seconds[key] for key in utterances) / 3600
    speakers = set(part.get("utt2spk", {}).values())
    note = f", speakers: {len(speakers)}" if speakers and speakers != set(utterances) else ""
    return {"summary": f"{len(utterances)} of {len(seconds)} utterances, {hours:.2f} hours{note}"}


def subset_data_dir(
    data: DataDir,
    hours: float | None,
    utterances: int | None,
    list_file: Path | None,
    lists_speakers: bool,
    shortest: bool,
    seed: int,
    out_dir: Path,
) -> Result:
    """Write a subset of random utterances, or of the shortest, chosen from those of `list_file` if that is given.

    `hours` and `utterances` are upper limits, but at least one utterance is kept.
    """
    tables = read_tables(data.path)
    listed = _listed_utterances(data, list_file, lists_speakers) if list_file else None

    def build(out: Output) -> Result:
        seconds = data.stated_durations()
        keys = listed or list(seconds)
        order = sorted(keys, key=seconds.__getitem__) if shortest else random.Random(seed).sample(keys, len(keys))
        totals = accumulate(seconds[key] for key in order)
        kept = [key for key, total in zip(order, totals, strict=True) if hours is None or total <= 3600 * hours]
        return write_subset(tables, seconds, kept[:utterances] or order[:1], out)

    settings = {"hours": hours, "shortest": shortest, "seed": seed, "count": utterances}
    inputs = {"data": data.tables_id(), "audio": data.audio_id()}
    if list_file:
        inputs["listed"] = digest(listed, [list_file])
    return Output(out_dir, "subset_data_dir", settings, inputs, editable=True).make(build)


def _listed_utterances(data: DataDir, file: Path, by_speaker: bool) -> list[str]:
    """The utterances that a list names, or those of the speakers that it names. Only a line's first field counts."""
    names = {line.split()[0] for _, line in read_lines(file)}
    owners = data.speakers() if by_speaker else {key: key for key in data.audio}
    if (unknown := names - set(owners.values())) or not names:
        raise EspressoError(
            f"{data.path} lacks {some(sorted(unknown))}, which {file} names." if unknown else f"{file} is empty.",
            f"List one of its {'speakers' if by_speaker else 'utterances'} on each line.",
        )
    return sorted(key for key, owner in owners.items() if owner in names)
