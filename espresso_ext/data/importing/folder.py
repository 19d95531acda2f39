"""A folder of recordings, with or without a transcript beside each."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.data.audio import SUFFIXES, Audio
from espresso_ext.data.importing.entries import Entry, Reading, set_named
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import read_lines

_TRANSCRIPTS = (".txt", ".lab")


def walk(folder: Path) -> Iterator[Path]:
    """Every file below it, through links, but for hidden ones and what our own steps made."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (place := Path(parent).resolve()) in seen or ".lease" in files:
            folders.clear()
            continue
        seen.add(place)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def read_folder(folder: Path, reading: Reading) -> Iterator[Entry]:
    files = list(walk(folder))
    recordings = [file for file in files if file.suffix.lower() in SUFFIXES]
    texts: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: file.suffix.lower() != ".lab"):
        if file.suffix.lower() in _TRANSCRIPTS:
            texts.setdefault(_key(file.with_suffix("")), file)
    speakers = speakers_of({file.parent.relative_to(folder) for file in recordings}, reading)
    used = set()
    for file in recordings:
        entry = Entry(str(file), Audio.of_file("", file.absolute()))
        entry.speaker = speakers.get(file.parent.relative_to(folder))
        if transcript := texts.get(_key(file.with_suffix(""))) or texts.get(_key(file)):
            used.add(transcript)
            try:
                entry.text = " ".join(line for _, line in read_lines(transcript))
            except EspressoError as error:
                entry.problem = " ".join(str(error).split("\n"))
        yield entry
    if unused := sorted(str(file.relative_to(folder)) for file in set(texts.values()) - used):
        reading.warnings.append(f"{len(unused)} text files have no recording of the same name: {some(unused)}.")


def speakers_of(folders: set[Path], reading: Reading) -> dict[Path, str]:
    """Each one's name, unless it is a set's or all have the same. If names recur, as session1 may, its parent's."""
    names = {folder: _below_set(folder.parts) for folder in folders}
    while (distinct := set(filter(None, names.values()))) and len({each[-1] for each in distinct}) < len(distinct):
        if min(map(len, distinct)) == 1:
            break
        names = {folder: each[:-1] for folder, each in names.items()}
    speakers = {folder: each[-1] for folder, each in names.items() if each}
    if len(set(speakers.values())) < 2:
        return {}
    reading.speakers_from = "their folders (if those are wrong, give --speaker-pattern)"
    return speakers


def _below_set(parts: tuple[str, ...]) -> tuple[str, ...]:
    return next((parts[place + 1 :] for place, part in enumerate(parts) if set_named(part)), parts)


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).lower()
