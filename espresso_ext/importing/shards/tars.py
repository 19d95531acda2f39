"""Sorting the files of a WebDataset tar into samples, wherever in the tar they lie."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tarfile import TarFile, TarInfo
from typing import Any

from espresso_ext.importing.entries import AUDIO_NAME
from espresso_ext.runtime.errors import EspressoError

_HIDDEN = re.compile(r"(^|/)(\.[^./]|__\w+__(/|$)|__MACOSX/)")
_TEXT_NAME = re.compile(r"(?i)\.(txt|text|lab|cls|json)$")


class Samples:
    """A tar's samples. Creating this reads the tar to its end."""

    def __init__(self, shard: Path, tar: TarFile, audio_column: str | None) -> None:
        self._shard, self._tar, self._audio_column = shard, tar, audio_column
        self._members: dict[str, TarInfo] = {}
        self._texts: dict[str, bytes] = {}  # Going back for them would decompress the tar again from its start.
        for member in tar:
            name = member.name.removeprefix("./")
            if member.isdir() or _HIDDEN.search(name) or "." not in Path(name).name:
                continue
            if self._members.setdefault(name, member) is not member:
                raise EspressoError(f"{shard}: {name} is there twice.", "Keep one.")
            if member.isfile() and _TEXT_NAME.search(name):
                self._texts[name] = self._read(name)

    def __iter__(self) -> Iterator[dict[str, Any] | str]:
        """Each sample's cells, or its problem. A column is a file's suffix, or a field of the sample's JSON file."""
        groups, samples = defaultdict(list), defaultdict(list)
        for name in self._members:
            groups[re.sub(r"\.[^/]*$", "", name)].append(name)
        for key, names in groups.items():
            for name, own_key in zip(names, self._keys(key, names), strict=True):
                samples[own_key].append(name)
        for key in sorted(samples, key=lambda key: self._place(samples[key])):
            yield self._cells(key, samples[key])

    def _keys(self, key: str, names: list[str]) -> list[str]:
        """The key of each of the files that have the same `key` before their first dot.

        In WebDataset, a.left.wav and a.right.wav are two columns of the sample that has a.txt. But take.2.wav and
        take.2.txt are a sample of their own.
        """
        stems = {name.rpartition(".")[0] for name in names if AUDIO_NAME.search(name)}
        if stems <= {key} or f"{key}.{self._audio_column}" in names:
            return [key] * len(names)

        def stem_of(name: str) -> str:
            stem = shorter = name.rpartition(".")[0]
            while shorter not in stems and shorter != key:
                shorter = shorter.rpartition(".")[0]
            return shorter if shorter in stems else stem

        of_others = {stem_of(name) for name in names if not AUDIO_NAME.search(name)}
        is_dotted = not of_others or (of_others & (stems - {key}) and key not in of_others - stems)
        return [stem_of(name) if is_dotted else key for name in names]

    def _place(self, names: list[str]) -> int:
        """Where in the tar the reading of a sample starts."""
        return min(self._members[name].offset for name in [each for each in names if each not in self._texts] or names)

    def _cells(self, key: str, names: list[str]) -> dict[str, Any] | str:
        cells: dict[str, Any] = {}
        for name in names:
            suffix = name[len(key) + 1 :].lower()
            try:
                content = self._read(name)
                if AUDIO_NAME.search(name) or suffix in ("audio", self._audio_column):
                    cells[suffix] = {"bytes": content, "path": name}
                elif suffix.endswith("json"):
                    cells = self._fields(content) | cells
                elif _TEXT_NAME.search(name):  # speaker.txt is the column `speaker`, but wav.txt is the text.
                    column = suffix.rpartition(".")[0]
                    is_text = suffix == "lab" or AUDIO_NAME.search(f".{column}")
                    cells["txt" if is_text else column or suffix] = content.decode("utf-8-sig")
                elif b"\0" not in content:
                    with suppress(UnicodeDecodeError):
                        cells[suffix] = content.decode("utf-8-sig")
            except (ValueError, KeyError) as error:  # A link to a file outside the tar gives a KeyError.
                return f"{name} cannot be read ({error})"
        return {"key": key} | cells

    def _fields(self, content: bytes) -> dict[str, Any]:
        if self._shard.name == "recording.tar" and re.search(rb'"type": ?"shar"', content):
            raise EspressoError(f"{self._shard} has no cuts.jsonl.gz beside it.", "Restore the cuts.")
        return fields if isinstance(fields := json.loads(content), dict) else {}

    def _read(self, name: str) -> bytes:
        if name in self._texts:
            return self._texts[name]
        file = self._tar.extractfile(self._members[name])
        return file.read() if file else b""
