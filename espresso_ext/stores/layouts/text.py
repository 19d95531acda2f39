"""Tokens as text: HuBERT's .km, RepCodec's `tokens`, or `utterance frame...` with commas between a frame's codes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import raw_lines, read_lines
from espresso_ext.stores.layouts.base import ForeignStore


class TextTokens(ForeignStore):
    """A text file has no index, so all its tokens are held in memory."""

    def __init__(self, path: Path) -> None:
        codes = [(name, _parse(text, f"{path}, line {number}")) for number, name, text in _rows(path)]
        super().__init__(path, ((name, len(each), each.shape[1]) for name, each in codes), np.dtype(np.uint16), [path])
        self._codes = dict(codes)

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._codes[utterance].reshape(-1, self.width)[start:stop].copy()


def _rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each utterance's line number, id and tokens."""
    if path.suffix == ".km":
        lines, listing = list(raw_lines(path)), path.with_suffix(".tsv")
        names = Tsv.read(listing).names if listing.exists() else list(map(str, range(len(lines))))
        if len(lines) < len(names) or any(map(str.strip, lines[len(names) :])):
            raise EspressoError(
                f"{path} has {len(lines)} lines, but {listing} has {len(names)} recordings.", "Give each one line."
            )
        yield from zip(range(1, len(names) + 1), names, lines, strict=False)
        return
    for number, line in read_lines(path):
        name, *rest = line.split("\t" if path.name == "tokens" else None, 1)
        if number > 1 or rest or path.name != "tokens":  # RepCodec's first line is the audio's folder.
            yield number, name, "".join(rest)


def _parse(text: str, where: str) -> np.ndarray:
    try:
        codes = np.array([frame.split(",") for frame in text.split()] or np.empty((0, 1)), np.int64)
        if 0 <= codes.min(initial=0) <= codes.max(initial=0) < 1 << 16:
            return codes.astype(np.uint16)
    except (ValueError, OverflowError):
        pass
    raise EspressoError(
        f"{where}: expected tokens, but found {text.strip()[:60]!r}.",
        "Write whole numbers below 65536, with spaces between the frames and commas between a frame's codes.",
    )
