"""A folder of recordings, with or without a transcript beside each."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.data.audio import Audio
from espresso_ext.importing.cells import unescape
from espresso_ext.importing.entries import AUDIO_NAME, Entry, Reading, set_named
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines


def walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Every file below a folder, following links. Hidden files and our own steps' folders are left out."""
    if folder.resolve() in seen or (seen and (folder / ".lease").exists()):
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_dir(), path.name)):
        if not path.name.startswith((".", "__MACOSX")):
            yield from walk(path, seen) if path.is_dir() else [path]


def read_folder(folder: Path, files: list[Path], reading: Reading) -> Iterator[Entry]:
    """The transcript of a.wav is the first of a.lab, a.txt, a.wav.lab and a.wav.txt that exists."""
    by_name = {plain_name(file): file for file in files}
    recordings = [file for file in files if AUDIO_NAME.search(file.name)]
    speakers = speakers_of({file.parent.relative_to(folder) for file in recordings}, reading)
    reading.note("read as", "a folder of recordings")
    for file in recordings:
        entry = Entry(str(file), Audio.of_file("", file.absolute()))
        entry.speaker = speakers.get(file.parent.relative_to(folder))
        names = (plain_name(stem) + suffix for stem in (file.with_suffix(""), file) for suffix in (".lab", ".txt"))
        if transcript := next(filter(None, map(by_name.get, names)), None):
            reading.note("text", f"the {transcript.suffix.lower()} file beside each recording")
            reading.used.add(transcript)
            try:
                entry.text = unescape("\n".join(line for _, line in read_lines(transcript)))
            except EspressoError as error:
                entry.problem = str(error)
        yield entry


def speakers_of(folders: set[Path], reading: Reading) -> dict[Path, str]:
    """Each folder's speaker: its name below any set's folder, or its parent's if names such as session1 recur."""
    names = {each: each.parts if reading.folder_splits is False else _below_set(each.parts) for each in folders}
    while _names_recur(set(names.values()) - {()}):
        names = {folder: each[:-1] for folder, each in names.items()}
    speakers = {folder: each[-1] for folder, each in names.items() if each}
    if len(set(speakers.values())) < 2:
        return {}
    reading.note("speakers", "from the folders' names (if those are wrong, give --speaker-pattern)")
    return speakers


def _names_recur(paths: set[tuple[str, ...]]) -> bool:
    return len({each[-1] for each in paths}) < len(paths) and all(len(each) > 1 for each in paths)


def _below_set(parts: tuple[str, ...]) -> tuple[str, ...]:
    return next((parts[place + 1 :] for place, part in enumerate(parts) if set_named(part)), parts)


def plain_name(path: Path) -> str:
    """The path in a form that ignores letter case and Unicode form."""
    return unicodedata.normalize("NFC", str(path)).lower()
