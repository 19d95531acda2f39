"""A folder of recordings, with or without a transcript beside each."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.data.audio import SUFFIXES, Audio
from espresso_ext.data.importing.entries import Entry, Reading, set_named
from espresso_ext.errors import EspressoError, some
from espresso_ext.files import read_lines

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
    """A folder's name is its recordings' speaker, unless it names a set or holds them all."""
    files = list(walk(folder))
    recordings = [file for file in files if file.suffix.lower() in SUFFIXES]
    texts: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: file.suffix.lower() != ".lab"):
        if file.suffix.lower() in _TRANSCRIPTS:
            texts.setdefault(_key(file.with_suffix("")), file)
    has_speakers = len({file.parent.name for file in recordings}) > 1
    used = set()
    for file in recordings:
        entry = Entry(str(file), Audio.of_file("", file.absolute()))
        sets = [set_named(part) for part in file.relative_to(folder).parts[:-1]]
        entry.split = next(filter(None, sets), None)
        if has_speakers and sets and not (sets[-1] and not any(sets[:-1])):
            entry.speaker = file.parent.name
        if transcript := texts.get(_key(file.with_suffix(""))) or texts.get(_key(file)):
            used.add(transcript)
            try:
                entry.text = " ".join(line for _, line in read_lines(transcript))
            except EspressoError as error:
                entry.problem = " ".join(str(error).split("\n"))
        yield entry
    if has_speakers:
        reading.notes.append("each folder's name is taken for a speaker")
    if unused := sorted(str(file.relative_to(folder)) for file in set(texts.values()) - used):
        reading.warnings.append(f"{len(unused)} text files have no recording of the same name: {some(unused)}.")


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).lower()
