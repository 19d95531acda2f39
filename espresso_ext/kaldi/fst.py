"""Reading OpenFst's binary vector FSTs, alone or inside an archive."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from espresso_ext.runtime.errors import EspressoError

_MAGIC = 2125659606
_ARC = np.dtype([("label", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])


@dataclass(frozen=True)
class Fst:
    """An FST as arrays, with each arc's source, target, input label and cost. `start` is -1 if the FST is empty."""

    name: str
    start: int
    final_costs: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    costs: np.ndarray


def read_fst(place: str) -> Fst:
    """`place` is a file, or `file:offset`."""
    match = re.fullmatch(r"(.*):(\d+)", place)
    name, offset = (match[1], int(match[2])) if match else (place, 0)
    with Path(name).open("rb") as file:
        file.seek(offset)
        try:
            start, count = _read_header(file)
            finals, arcs = [], []
            for _ in range(count):
                final, size = _unpack(file, "<fq")
                finals.append(final)
                arcs.append(np.frombuffer(file.read(min(size, 1 << 24) * _ARC.itemsize), _ARC, size))
            every = np.concatenate([np.empty(0, _ARC), *arcs])
            if ((every["target"] < 0) | (every["target"] >= count)).any():
                raise ValueError
        except (struct.error, ValueError):
            raise EspressoError(
                f"{place} is cut short, or is not a binary vector FST without symbol tables.",
                "Make it again with Kaldi.",
            ) from None
    sources = np.repeat(np.arange(count), [len(each) for each in arcs] or 0)
    return Fst(place, start, np.array(finals), sources, every["target"], every["label"], every["cost"].copy())


def _read_header(file: IO[bytes]) -> tuple[int, int]:
    if _unpack(file, "<i") != (_MAGIC,):
        raise ValueError
    kinds = [file.read(min(_unpack(file, "<I")[0], 99)) for _ in range(2)]
    _, symbols, _, start, count, _ = _unpack(file, "<iiQqqq")
    if kinds != [b"vector", b"standard"] or symbols & 3 or not start < count >= 0:
        raise ValueError
    return start, count


def _unpack(file: IO[bytes], layout: str) -> tuple:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
