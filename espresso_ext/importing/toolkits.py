"""The corpus formats of Kaldi, fairseq and lhotse."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import keyed_by, parse_segment, read_tables
from espresso_ext.data.tsv import Tsv
from espresso_ext.importing.entries import Entry, Reading
from espresso_ext.importing.folder import speakers_of
from espresso_ext.importing.rows import json_rows
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import raw_lines, read_lines

LHOTSE_KINDS = ("cuts", "supervisions", "recordings")
_NAME_AND_COUNT = re.compile(r'[^\t]+[\t,; ]"?\d[\d.,eE+\s]{2,}"?')  # A spreadsheet may write 8,000 or 8E+03.


def read_kaldi(folder: Path, reading: Reading) -> Iterator[Entry]:
    """Relative paths start from the recipe's folder, which is the current one or lies above the data dir."""
    tables = read_tables(folder)
    files = [re.sub(r":\d+$", "", source) for source in tables["wav.scp"].values() if not source.endswith("|")]
    root = reading.find_root(files, [Path.cwd(), folder.absolute(), *folder.absolute().parents[:2]])
    recordings = {key: each if each[-1:] in ("|", "") else str(root / each) for key, each in tables["wav.scp"].items()}
    extras = [name for name in tables if re.match("(utt|spk|reco)2", name)]
    listing, taken = "segments" if "segments" in tables else "wav.scp", {"wav.scp", "segments", "text", *extras}
    reading.note("read as", f"the Kaldi data dir {folder}, with {', '.join(name for name in tables if name in taken)}")
    if others := sorted({file.name for file in folder.glob("[!.]*") if file.is_file()} - taken - {"spk2utt"}):
        reading.note("ignored", f"{some(others, 10)} in {folder}")
    for key in sorted({key for name in (listing, "text", "utt2spk") for key in tables.get(name, ())}):
        text, speaker, split = (tables.get(name, {}).get(key) for name in ("text", "utt2spk", "utt2split"))
        entry = Entry(f"{folder}, utterance {key}", None, text, speaker, split, is_prepared=True)
        try:
            if lacking := [name for name in (listing, "utt2spk") if name in tables and not tables[name].get(key)]:
                raise EspressoError(f"it is not in {lacking[0]}")
            if speaker and len(speaker.split()) > 1:
                raise EspressoError("its line in utt2spk has more than a speaker")
            if listing == "wav.scp":
                entry.audio = Audio(key, recordings[key])
            else:
                entry.audio = parse_segment(key, tables[listing][key], recordings, "segments")
                entry.recording = tables[listing][key].split()[0]
        except EspressoError as error:
            entry.problem = str(error)
        keys = {"utterance": key, "speaker": speaker or key, "recording": entry.recording or key}
        entry.extras = {name: tables[name][own] for name in extras if (own := keys[keyed_by(name)]) in tables[name]}
        yield entry


def is_fairseq(file: Path) -> bool:
    """Whether a .tsv has a .wrd, or a root line above rows that mostly hold a count of samples or a bare file name."""
    root, *rows = [line for _, line in islice(read_lines(file), 30)] or [""]
    has_root = "/" in root or (file.parent / root[:200]).is_dir()
    alike = [row for row in rows if _NAME_AND_COUNT.fullmatch(row) or (has_root and "\t" not in row)]
    return file.suffix.lower() == ".tsv" and (2 * len(alike) >= max(len(rows), 1) or file.with_suffix(".wrd").exists())


def read_fairseq(file: Path, reading: Reading) -> Iterator[Entry]:
    tsv, words = Tsv.read(file), file.with_suffix(".wrd")
    root = reading.find_root(tsv.names, [Path(tsv.root), file.parent / tsv.root])
    reading.note("read as", f"fairseq's {file}, with {words.name}" if words.exists() else f"fairseq's {file}")
    reading.used.add(words)
    texts: list[str | None] = [None] * len(tsv.names)
    if words.exists():
        # Blank lines count as empty transcripts only if there are too few lines without them.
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
        audio, speaker = Audio.of_file("", root / name), speakers.get(Path(name).parent)
        yield Entry(f"{file}, recording {number}", audio, text, speaker, samples=samples, is_prepared=True)


def lhotse_kind(first: dict[str, Any]) -> str | None:
    """The kind of a lhotse manifest, told from its first record."""
    if str(first.get("type")).endswith("Cut") or "supervisions" in first:
        return "cuts"
    if {"recording_id", "start", "duration"} <= first.keys() and not any("path" in name for name in first):
        return "supervisions"
    return "recordings" if "sources" in first else None


def read_lhotse(file: Path, kind: str, reading: Reading) -> Iterator[Entry]:
    """An entry for each supervision, and for each whole cut or recording that has none."""
    said, listing = (file.with_name(file.name.replace(kind, other)) for other in ("supervisions", "recordings"))
    if kind == "recordings" and file != said and said.exists():
        file, kind = said, "supervisions"
    recordings: dict[object, dict[str, Any]] = {}
    if kind == "supervisions":
        if listing == file or not listing.exists():
            raise EspressoError(
                f"{file} has supervisions, but no manifest of their recordings lies beside it.",
                "Name the two alike, with `supervisions` and `recordings` in their names, or give cuts.",
            )
        recordings = {each.get("id"): each for _, each in json_rows(listing) if isinstance(each, dict)}
        reading.used.add(listing)
    reading.note("read as", f"lhotse's {kind} in {file}")
    roots = [reading.audio_dir] if reading.audio_dir else [Path(), file.parent]
    entries = _lhotse_entries(file, kind, recordings, roots)
    return _once_each(list(entries), reading) if kind == "cuts" else entries


def _lhotse_entries(file: Path, kind: str, recordings: dict[object, Any], roots: list[Path]) -> Iterator[Entry]:
    for where, item in json_rows(file):
        try:
            if isinstance(item, str):
                raise EspressoError(item)
            if kind == "supervisions":
                yield _lhotse_entry(where, recordings.get(item["recording_id"]), item, 0, roots)
            elif kind == "recordings":
                yield _lhotse_entry(where, item, {"start": 0} | item, 0, roots)
            else:
                yield from (cut_entry(where, item, said, roots) for said in item.get("supervisions") or [{}])
        except EspressoError as error:
            yield Entry(where, problem=str(error))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            yield Entry(where, problem=f"expected one of lhotse's {kind} ({type(error).__name__}: {error})")


def _once_each(entries: list[Entry], reading: Reading) -> Iterator[Entry]:
    """lhotse copies a supervision into every cut that it overlaps. Cuts between the supervisions hold no speech."""
    transcribed, seen = {each.recording for each in entries if each.text is not None}, set()
    repeats = pauses = 0
    for entry in entries:
        if audio := entry.audio:
            times = [round(each or 0, 3) for each in (audio.start, audio.end)]
            if (key := (audio.source, audio.channel, *times, entry.text, entry.speaker)) in seen:
                repeats += 1
                continue
            if entry.text is None and entry.speaker is None and entry.recording in transcribed and not reading.no_text:
                pauses += 1
                continue
            seen.add(key)
        yield entry
    if repeats:
        reading.note("ignored", f"{repeats} copies of supervisions that lie in several cuts")
    if pauses:
        reading.note("ignored", f"{pauses} cuts that lie between the supervisions of their recordings")


def cut_entry(where: str, cut: dict[str, Any], said: dict[str, Any], roots: list[Path]) -> Entry:
    """The entry of a supervision, or with {} of the whole cut. A cut's only supervision takes the cut's id."""
    name = {"id": cut["id"]} if len(cut.get("supervisions") or ()) == 1 else {}
    return _lhotse_entry(
        where, cut.get("recording"), said | name if said else cut | {"start": 0}, cut.get("start", 0), roots
    )


def _lhotse_entry(where: str, recording: Any, said: dict[str, Any], offset: float, roots: list[Path]) -> Entry:
    if not recording:
        raise EspressoError("it has no recording. Mixed cuts, and cuts that have only features, cannot be imported")
    if any(each["name"] != "Resample" for each in recording.get("transforms") or ()):
        raise EspressoError("its audio is transformed as it is read. Save it first, with lhotse's save_audios")
    every = [channel for source in recording["sources"] for channel in source["channels"]]
    wanted = said.get("channel", every)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    source = next((each for each in recording["sources"] if set(wanted) <= set(each["channels"])), None)
    if not source or len(wanted) not in (1, len(source["channels"])):
        raise EspressoError(f"it has the channels {wanted}. Give one channel of a file, or all of them")
    if source["type"] != "file":
        raise EspressoError(f"its audio is a {source['type']}. Give a file: only a Kaldi wav.scp may hold commands")
    path = max((root / source["source"] for root in roots), key=os.path.exists)
    audio = Audio.of_file(str(said["id"]), path.absolute())
    start = round(float(offset + said["start"]), 6) + 0.0  # A sum that should be 0 may be just below it.
    end = start + float(said["duration"])
    if not 0 <= start < end:
        raise EspressoError(f"it lasts from {start} to {end} s")
    if start or abs(end - recording["duration"]) > 0.01:
        audio = replace(audio, start=start, end=end)
    if len(wanted) < len(source["channels"]):
        audio = replace(audio, channel=source["channels"].index(wanted[0]))
    text, speaker = (None if said.get(name) is None else str(said[name]) for name in ("text", "speaker"))
    return Entry(where, audio, text, speaker, recording=str(recording["id"]), is_prepared=True)
