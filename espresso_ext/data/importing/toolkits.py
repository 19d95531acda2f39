"""The corpus formats of Kaldi, fairseq and lhotse."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import parse_segment
from espresso_ext.data.importing.entries import Entry, Reading
from espresso_ext.data.importing.folder import speakers_of
from espresso_ext.data.importing.table import json_rows
from espresso_ext.data.tools.parts import read_tables
from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import raw_lines

LHOTSE_KINDS = ("cuts", "supervisions", "recordings")


def read_kaldi(folder: Path) -> Iterator[Entry]:
    """Durations come from the audio, so a rounded `utt2dur` does no harm."""
    tables = read_tables(folder)
    recordings = {key: _absolute(value, folder) for key, value in tables["wav.scp"].items()}
    listing = "segments" if "segments" in tables else "wav.scp"
    for key in sorted({key for name in (listing, "text", "utt2spk") for key in tables.get(name, ())}):
        text, speaker, split = (tables.get(name, {}).get(key) for name in ("text", "utt2spk", "utt2split"))
        entry = Entry(f"{folder}, utterance {key}", None, text, speaker, split, is_prepared=True)
        if lacking := [name for name in (listing, "utt2spk") if name in tables and not tables[name].get(key)]:
            entry.problem = f"it is not in {lacking[0]}"
        elif speaker and len(speaker.split()) > 1:
            entry.problem = "its line in utt2spk has more than a speaker"
        elif listing == "wav.scp":
            entry.audio = Audio(key, recordings[key])
        else:
            try:
                entry.audio = parse_segment(key, tables[listing][key], recordings, "segments")
                entry.recording = tables[listing][key].split()[0]
            except EspressoError as error:
                entry.problem = " ".join(str(error).split("\n"))
        yield entry


def _absolute(source: str, folder: Path) -> str:
    """Kaldi's relative paths start from the recipe's folder, which is the current one or lies above the data dir."""
    if not source or source.endswith("|"):
        return source
    starts = (Path.cwd(), folder.absolute(), *folder.absolute().parents[:2])
    return str(next((start / source for start in starts if (start / source).is_file()), Path(source).absolute()))


def is_fairseq(file: Path, top: list[str]) -> bool:
    """Whether most of its first lines below the root have a name and a count of samples, in any spelling."""
    counted = [row for row in top[1:] if re.fullmatch(r'[^\t]+[\t,; ]"?\d[\d.,eE+\s]{2,}"?', row)]
    return file.suffix.lower() == ".tsv" and (
        2 * len(counted) >= max(len(top[1:]), 1) or file.with_suffix(".wrd").exists()
    )


def read_fairseq(file: Path, reading: Reading) -> Iterator[Entry]:
    tsv, words = Tsv.read(file), file.with_suffix(".wrd")
    starts = [reading.audio_dir] if reading.audio_dir else [Path(tsv.root), file.parent / tsv.root]
    root = next((start for start in starts if any((start / name).exists() for name in tsv.names[:200])), starts[0])
    texts: list[str | None] = [None] * len(tsv.names)
    if words.exists():
        # A blank line is an empty transcript only if the lines do not add up otherwise.
        lines = [line.strip() for line in raw_lines(words)]
        filled = list(filter(None, lines))
        if len(tsv.names) not in (len(lines), len(filled)):
            raise EspressoError(
                f"{words} has {len(filled)} transcripts, but {file} has {len(tsv.names)} recordings.",
                "Give each recording one line, in the same order, and no title.",
            )
        texts = list(filled if len(filled) == len(tsv.names) else lines)
    speakers = speakers_of({Path(name).parent for name in tsv.names}, reading)
    for number, (name, samples, text) in enumerate(zip(tsv.names, tsv.samples, texts, strict=True), 1):
        audio, speaker = Audio.of_file("", (root / name).absolute()), speakers.get(Path(name).parent)
        yield Entry(f"{file}, recording {number}", audio, text, speaker, samples=samples, is_prepared=True)


def lhotse_kind(first: dict[str, Any]) -> str | None:
    """Of a manifest, by its first record."""
    if str(first.get("type")).endswith("Cut") or "supervisions" in first:
        return "cuts"
    if {"recording_id", "start", "duration"} <= first.keys() and not any("path" in name for name in first):
        return "supervisions"
    return "recordings" if "sources" in first else None


def lhotse_sibling(file: Path, kind: str, other: str) -> Path:
    return file.with_name(file.name.replace(kind, other))


def read_lhotse(file: Path, kind: str) -> Iterator[Entry]:
    """An entry for each supervision, or for a whole cut or recording that has none."""
    if kind == "recordings" and file != (said := lhotse_sibling(file, kind, "supervisions")) and said.exists():
        file, kind = said, "supervisions"
    recordings: dict[object, dict[str, Any]] = {}
    if kind == "supervisions":
        listing = lhotse_sibling(file, kind, "recordings")
        if listing == file or not listing.exists():
            raise EspressoError(
                f"{file} has supervisions, but no manifest of their recordings lies beside it.",
                "Name the two alike, with `supervisions` and `recordings` in their names, or give cuts.",
            )
        recordings = {each.get("id"): each for _, each in json_rows(listing) if isinstance(each, dict)}
    for where, item in json_rows(file):
        try:
            if isinstance(item, str):
                raise EspressoError(item)
            if kind == "supervisions":
                yield _lhotse_entry(where, recordings.get(item["recording_id"]), item, 0, file)
            elif kind == "recordings":
                yield _lhotse_entry(where, item, {"start": 0} | item, 0, file)
            else:
                for said in item.get("supervisions") or [item | {"start": 0}]:
                    name = {"id": item["id"]} if len(item.get("supervisions") or ()) == 1 else {}
                    yield _lhotse_entry(where, item.get("recording"), said | name, item.get("start", 0), file)
        except EspressoError as error:
            yield Entry(where, problem=str(error))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            yield Entry(where, problem=f"this is not as lhotse writes {kind} ({type(error).__name__}: {error})")


def _lhotse_entry(
    where: str, recording: dict[str, Any] | None, said: dict[str, Any], offset: float, file: Path
) -> Entry:
    if not recording:
        raise EspressoError("it has no recording. Cuts that are mixed, or of features alone, cannot be imported")
    if any(each["name"] != "Resample" for each in recording.get("transforms") or ()):
        raise EspressoError("its audio is transformed as it is read. Save it first, with lhotse's save_audios")
    every = [channel for source in recording["sources"] for channel in source["channels"]]
    wanted = said.get("channel", every)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    source = next((each for each in recording["sources"] if set(wanted) <= set(each["channels"])), None)
    if not source or len(wanted) not in (1, len(source["channels"])):
        raise EspressoError(f"its channels {wanted} are neither one nor all of a file's")
    if source["type"] != "file":
        raise EspressoError(f"its audio is a {source['type']}. Give files: only a Kaldi wav.scp may hold commands")
    path = Path(source["source"])
    path = path if path.exists() or not (file.parent / path).exists() else file.parent / path
    audio = Audio.of_file(str(said["id"]), path.absolute())
    start = float(offset + said["start"])
    end = start + float(said["duration"])
    if not 0 <= start < end:
        raise EspressoError(f"it lasts from {start} to {end} s")
    if start or abs(end - recording["duration"]) > 0.01:
        audio = replace(audio, start=start, end=end)
    if len(wanted) < len(source["channels"]):
        audio = replace(audio, channel=source["channels"].index(wanted[0]))
    text, speaker = (None if said.get(name) is None else str(said[name]) for name in ("text", "speaker"))
    return Entry(where, audio, text, speaker, recording=str(recording["id"]), is_prepared=True)
