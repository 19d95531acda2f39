"""Tracing which files a script reads, with an audit hook on Python's `open`."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from espresso_ext.runtime.home import cache_dir

_NOT_INPUTS = re.compile(r"\.(pyc?|so)$|/(site|dist)-packages/|\.(egg|dist)-info/|/models--[^/]+/refs/")
"""Code is not an input. Nor is the hub cache's pointer to a model's latest revision, which a new README changes."""


@dataclass
class Reads:
    """The absolute paths of the files that were read."""

    files: set[str] = field(default_factory=set)
    recordings: set[str] = field(default_factory=set)

    def update(self, other: "Reads") -> None:
        self.files |= other.files
        self.recordings |= other.recordings


_current: Reads | None = None


def current() -> Reads | None:
    """What the running script has read so far. None in a library call, which is not traced."""
    return _current


@contextmanager
def tracing() -> Iterator[Reads]:
    """Collect the reads of the block. An enclosing trace does not see them."""
    _install_hook()
    with _collecting(Reads()) as reads:
        yield reads


def untraced() -> Any:
    """A context for reads that are not the step's inputs, such as those of a cache."""
    return _collecting(None)


def note_read(file: str | os.PathLike[str]) -> None:
    """Add a file that the hook cannot see, because a native library or another program opens it."""
    if _current is not None:
        _current.files.add(absolute(file))


def note_recording(file: str | os.PathLike[str]) -> None:
    """Add an audio file. It is recorded by its absolute path, because moving a work dir does not change wav.scp."""
    if _current is not None:
        _current.recordings.add(absolute(file))


def absolute(file: str | os.PathLike[str]) -> str:
    """The absolute path without any `..`. Links are not followed, since a link may be pointed elsewhere."""
    return os.path.abspath(file)  # noqa: PTH100


@contextmanager
def _collecting(reads: Any) -> Iterator[Any]:
    global _current
    outer, _current = _current, reads
    try:
        yield reads
    finally:
        _current = outer


@cache
def _install_hook() -> None:
    software = [Path(__file__).parent.parent, cache_dir(), sysconfig.get_path("stdlib"), Path(sys.prefix) / "ssl"]
    ignored = ("/proc/", "/sys/", "/etc/", "/dev/std", "/dev/fd/", *(f"{folder}/" for folder in software))

    def hook(event: str, arguments: tuple) -> None:
        if event != "open" or _current is None:
            return
        file, _, flags = arguments
        if isinstance(file, int) or flags & (os.O_WRONLY | os.O_RDWR):
            return
        name = absolute(os.fsdecode(file))
        if not (name.startswith(ignored) or _NOT_INPUTS.search(name)):
            _current.files.add(name)

    sys.addaudithook(hook)
