"""Splitting a data dir into train, dev and test, or into parts for parallel jobs."""

import random
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

from espresso_ext.data.datadir import DataDir, read_tables, unperturbed
from espresso_ext.data.held_out.speakers import person, voices_of
from espresso_ext.data.tables import read_table
from espresso_ext.data.tools.subset import write_subset
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, write_lines
from espresso_ext.runtime.output import Output, Result, discard, make_together
from espresso_ext.runtime.sharding import split

SETS = ("train", "dev", "test")
_MAX_HELD_OUT_SECONDS = 5 * 3600
_FEWEST_GROUPS, _LEAST_FOR_TRAIN = 4, 0.4


def choose_sets(data: DataDir, share: float, seed: int) -> tuple[dict[str, list[str]], str]:
    """Each set's utterances, and a phrase that says how they were chosen. Sets that `utt2split` names are kept."""
    given = read_table(data.path / "utt2split", "utterance set") if (data.path / "utt2split").exists() else {}
    if strange := sorted(set(given.values()) - set(SETS)):
        raise EspressoError(f"{data.path / 'utt2split'} names the set {strange[0]}.", "Write train, dev or test.")
    sets = {name: [key for key in data.audio if given.get(key, "train") == name] for name in SETS}
    how = [f"{' and '.join(kept)} as given"] if (kept := [name for name in SETS[1:] if sets[name]]) else []
    if not sets["train"]:  # For example, the corpus's folder is named dev-clean.
        sets = {"train": list(data.audio), "dev": [], "test": []}
        how = [f"all of it is marked as {' or '.join(kept)}, so it is split afresh"]
    lacking = [name for name in SETS if not sets[name]]
    if not lacking:
        return sets, how[0]

    seconds = data.stated_durations()
    for unit, owners in _groupings(data, sets["train"]):
        groups: dict[Hashable, list[str]] = {}
        for key in sets["train"]:
            groups.setdefault(owners[key], []).append(key)
        if held_out := _hold_out(list(groups.values()), seconds, lacking, share, seed, unit == "utterance"):
            taken = {key for keys in held_out.values() for key in keys}
            sets |= held_out | {"train": [key for key in sets["train"] if key not in taken]}
            return sets, ", ".join([*how, f"{' and '.join(lacking)} chosen by {unit}"])
    if not (data.path / "text").exists():
        return {"train": list(data.audio)}, "too few to hold any out"
    raise EspressoError(
        f"{data.path} has {len(sets['train'])} utterances to train on, too few to hold out {' and '.join(lacking)}.",
        "Add recordings, or cut long ones into segments.",
    )


def job_parts(data: DataDir, count: int, by_speaker: bool) -> dict[str, list[str]]:
    """The utterances of parts "1" to `count`, which are of about equal duration."""
    owners = data.speakers() if by_speaker else {key: key for key in data.audio}
    sizes: dict[str, float] = {}
    for key, seconds in data.stated_durations().items():
        sizes[owners[key]] = sizes.get(owners[key], 0) + seconds
    if len(sizes) < count:
        raise EspressoError(
            f"{data.path} has {len(sizes)} {'speakers' if by_speaker else 'utterances'}, too few for {count} parts.",
            "Give fewer parts, or --per-utt." if by_speaker else "Give fewer parts.",
        )
    runs = split(sizes, count)
    while len(runs) < count:  # A speaker with much audio leaves some parts empty, so halve the largest.
        at = max(range(len(runs)), key=lambda run: (len(runs[run]) > 1, sum(sizes[name] for name in runs[run])))
        runs[at : at + 1] = runs[at][: len(runs[at]) // 2], runs[at][len(runs[at]) // 2 :]
    part_of = {name: str(number) for number, run in enumerate(runs, 1) for name in run}
    parts: dict[str, list[str]] = {str(number): [] for number in range(1, count + 1)}
    for key, owner in owners.items():
        parts[part_of[owner]].append(key)
    return parts


def write_parts(
    data: DataDir, parts: dict[str, list[str]], out_dir: Path, left_out: dict[str, dict[str, str]] | None = None
) -> None:
    """Write a data dir in `out_dir` for each of `parts`, and remove those that only an earlier split had.

    `left_out` has, for a part, the utterances that were taken out of it and the reasons.
    """
    tables, step = read_tables(data.path), "split_data_dir"
    inputs = {"data": data.tables_id()}
    outputs = [
        Output(out_dir / name, step, {}, inputs | {"utterances": digest(keys)}, editable=True)
        for name, keys in parts.items()
    ]

    def write(out: Output) -> Result:
        result = write_subset(tables, data.stated_durations(), parts[out.path.name], out)
        if lines := [f"{key} {reason}" for key, reason in sorted((left_out or {}).get(out.path.name, {}).items())]:
            write_lines(out.work / "left_out.txt", lines)
            result["warnings"] = [f"left out {len(lines)}, which left_out.txt lists: {some(lines, 3)}."]
        return result

    make_together(outputs, lambda stale: list(map(write, stale)))
    is_numbered = next(iter(parts)).isdecimal()
    for folder in sorted(out_dir.iterdir()):
        if folder.name not in parts and (folder.name.isdecimal() if is_numbered else folder.name in SETS):
            discard(folder, step, [data.path])


def _groupings(data: DataDir, utterances: list[str]) -> Iterator[tuple[str, Mapping[str, Hashable]]]:
    """The units by which to split, the strictest first. Each is a name, and a mapping from utterance to group."""
    people = {key: person(speaker) for key, speaker in data.speakers_if_any().items()}
    originals = {key: unperturbed(key) for key in data.audio}
    label = "speaker"
    if not voices_of(data, utterances).are_known:
        pairs = {(data.recording_of[key], people.get(key)) for key in utterances}
        label = "recording" if len(pairs) == len(dict(pairs)) else "the voices within each recording"
    for unit, owners in ((label, people), ("recording", data.recording_of)):
        if 0 < len(set(owners.values())) < len(set(originals.values())):
            yield unit, owners
    yield "utterance", originals


def _hold_out(
    groups: list[list[str]], seconds: dict[str, float], names: list[str], share: float, seed: int, is_last: bool
) -> dict[str, list[str]] | None:
    """Choose random groups for each set in `names`, up to its share. None if train would be left with too little."""
    if len(groups) < (len(names) + 1 if is_last else _FEWEST_GROUPS):
        return None
    random.Random(seed).shuffle(groups)
    free = {number: sum(seconds[key] for key in keys) for number, keys in enumerate(groups)}
    total, chosen = sum(free.values()), {}
    for name in names:
        room, picks = min(share * total, _MAX_HELD_OUT_SECONDS), []
        for number, size in list(free.items())[:-2]:
            if size <= 2 * room:  # Taking the group comes nearer to the share than leaving it.
                room -= size
                picks.append(number)
        picks = picks or [min(free, key=free.__getitem__)]
        chosen[name] = sorted(key for number in picks for key in groups[number])
        for number in picks:
            del free[number]
    return chosen if is_last or sum(free.values()) >= _LEAST_FOR_TRAIN * total else None
