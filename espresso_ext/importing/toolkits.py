"""The corpus formats of Kaldi, fairseq and lhotse."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import keyed_by, parse_segment, read_tables
from espresso_ext.data.tsv import Tsv
from espresso_ext.importing.cells import Cells
from espresso_ext.importing.entries import Entry, Reading
from espresso_ext.importing.folder import speakers_of
from espresso_ext.importing.rows import json_rows
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import raw_lines, read_lines

LHOTSE_KINDS = ("cuts", "supervisions", "recordings")
_CUT_SLACK = 0.1  # Seconds by which a supervision may pass the end of its cut in a Shar.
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


def lhotse_kind(first: Cells) -> str | None:
    """The kind of a lhotse manifest, told from its first record."""
    if str(first.get("type")).endswith("Cut") or "supervisions" in first:
        return "cuts"
    if {"recording_id", "start", "duration"} <= first.keys() and not any("path" in name for name in first):
        return "supervisions"
    return "recordings" if "sources" in first else None


def read_lhotse(file: Path, kind: str, reading: Reading) -> list[Entry]:
    """An entry for each supervision, and for each whole cut or recording that has none."""
    said, listing = (file.with_name(file.name.replace(kind, other)) for other in ("supervisions", "recordings"))
    if kind == "recordings" and file != said and said.exists():
        file, kind = said, "supervisions"
    recordings = {}
    if kind == "supervisions":
        if listing == file or not listing.exists():
            raise EspressoError(
                f"{file} has supervisions, but no manifest of their recordings lies beside it.",
                "Name the two alike, with `supervisions` and `recordings` in their names, or give cuts.",
            )
        recordings = {str(each.get("id")): each for _, each in json_rows(listing) if isinstance(each, dict)}
        reading.used.add(listing)
    reading.note("read as", f"lhotse's {kind} in {file}")
    roots, entries = [reading.audio_dir] if reading.audio_dir else [Path(), file.parent], list[Entry]()
    for where, item in json_rows(file):
        if isinstance(item, str):
            entries.append(Entry(where, problem=item))
            continue
        if kind == "supervisions":
            recording = recordings.get(str(item.get("recording_id")))
            item = {"id": item.get("id"), "recording": recording, "supervisions": [item]}
        cut = item | {"recording": item} if kind == "recordings" else item
        entries += (entry for entry, _ in cut_entries(where, cut, roots))
    return _once_each(entries, reading) if kind == "cuts" else entries


def _once_each(entries: list[Entry], reading: Reading) -> list[Entry]:
    """lhotse copies a supervision into every cut that it overlaps. Cuts between the supervisions hold no speech."""
    transcribed = {each.recording for each in entries if each.text is not None and not reading.no_text}
    kept: dict[object, Entry] = {}
    for entry in entries:
        if entry.text is not None or entry.speaker or entry.recording not in transcribed:
            span = (it := entry.audio) and (it.source, it.channel, round(it.start, 3), round(it.end or 0, 3))
            kept.setdefault((span or id(entry), entry.text, entry.speaker), entry)
    if count := len(entries) - len(kept):
        reading.note("ignored", f"{count} cuts between supervisions, or copies of a supervision in another cut")
    return list(kept.values())


def cut_entries(where: str, cut: Cells, roots: list[Path] | None) -> Iterator[tuple[Entry, Cells]]:
    """Each supervision with its entry, or {} with that of a cut that has none. A Shar's cuts need no `roots`."""
    supervisions = cut.get("supervisions")
    for said in supervisions if supervisions and isinstance(supervisions, list) else [{}]:
        try:
            yield _lhotse_entry(where, cut, said or cut | {"start": 0}, roots), said
        except EspressoError as error:
            yield Entry(where, problem=str(error)), said
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            yield Entry(where, problem=f"it is not in lhotse's format ({type(error).__name__}: {error})"), said


def _lhotse_entry(where: str, cut: Cells, said: Cells, roots: list[Path] | None) -> Entry:
    if not (recording := cut.get("recording")):
        raise EspressoError("it has no recording. Mixed cuts, and cuts that have only features, cannot be imported")
    if any(each["name"] != "Resample" for each in recording.get("transforms") or ()):
        raise EspressoError("its audio is transformed as it is read. Save it first, with lhotse's save_audios")
    every = [channel for source in recording["sources"] for channel in source["channels"]]
    wanted = said.get("channel", every)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    source = next((each for each in recording["sources"] if set(wanted) <= set(each["channels"])), None)
    if not source or len(wanted) not in (1, len(source["channels"])):
        raise EspressoError(f"it has the channels {wanted}. Give one channel of a file, or all of them")
    if roots and source["type"] != "file":
        raise EspressoError(f"its audio is a {source['type']}. Give a file: only a Kaldi wav.scp may hold commands")
    if not roots and not -_CUT_SLACK <= said["start"] <= cut["duration"] - said["duration"] + _CUT_SLACK:
        raise EspressoError(
            f"supervision {said['id']} crosses the edge of cut {cut['id']}, so the Shar lacks part of the speech. "
            "Export cuts from trim_to_supervisions(keep_overlapping=False)"
        )
    path = max((root / source["source"] for root in roots), key=os.path.exists) if roots else Path()
    name = said["id"] if len(cut.get("supervisions") or ()) > 1 else cut["id"]
    audio = Audio.of_file(str(name), path.absolute())
    start = round(float(cut.get("start", 0) + said["start"]), 6) + 0.0  # A sum that should be 0 may be just below it.
    end = start + float(said["duration"])
    if not 0 <= start < end:
        raise EspressoError(f"it lasts from {start} to {end} s")
    if start or abs(end - recording["duration"]) > 0.01:
        audio = replace(audio, start=start, end=end)
    if len(wanted) < len(source["channels"]):
        audio = replace(audio, channel=source["channels"].index(wanted[0]))
    text, speaker = (None if said.get(name) is None else str(said[name]) for name in ("text", "speaker"))
    return Entry(where, audio, text, speaker, recording=str(recording["id"]), is_prepared=True)
