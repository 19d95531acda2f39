"""Telling whether a file has changed: by its size and modification time first, and by its checksum if need be."""

import math
import os
import stat
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from espresso_ext.runtime.files import checksum
from espresso_ext.runtime.launcher import available_cores

_ALWAYS_HASHED_BYTES = 1 << 12
"""Small files are always hashed. That costs little, and catches an edit within one tick of the file system's clock."""


class Stamp(NamedTuple):
    """The state of a file. Old records lack the time, and very large inputs lack the checksum."""

    size: int
    modified: int = 0
    checksum: str = ""

    def __str__(self) -> str:
        return f"{self.size} {self.modified} {self.checksum}".rstrip()

    @classmethod
    def parse(cls, text: str) -> "Stamp":
        size, modified, *rest = text.split()
        return cls(int(size), int(modified), *rest)

    @classmethod
    def of(cls, file: str) -> "Stamp | None":
        """The size and time of a file, without reading it. None if there is no regular file."""
        try:
            status = os.stat(file)  # noqa: PTH116  A Path costs more than the call, and there may be a million.
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def same_content(self, other: "Stamp | None") -> bool:
        if other is None or self.size != other.size:
            return False
        if self.checksum and other.checksum:
            return self.checksum == other.checksum
        return self.modified == other.modified or not (self.modified and other.modified)


def take_stamps(folder: Path, known: Mapping[str, Stamp | None], max_bytes: float = math.inf) -> dict[str, Stamp]:
    """The present stamps of the named files in `folder`, leaving out those that are missing.

    A file that has its known size and time is not read. The others are hashed, from the smallest, up to `max_bytes`.
    """
    stamps, unknown = {}, []
    for name, before in known.items():
        if now := Stamp.of(name if name.startswith("/") else f"{folder}/{name}"):
            is_trusted = before is not None and before[:2] == now[:2] and now.size > _ALWAYS_HASHED_BYTES
            stamps[name] = before if before and is_trusted else now
            unknown += [] if is_trusted else [name]
    hashed = [
        name for name in sorted(unknown, key=stamps.__getitem__) if (max_bytes := max_bytes - stamps[name].size) >= 0
    ]
    with ThreadPoolExecutor(available_cores()) as pool:
        for name, value in zip(hashed, pool.map(checksum, map(folder.joinpath, hashed)), strict=True):
            stamps[name] = stamps[name]._replace(checksum=value)
    return stamps
