"""Reading OpenFst's binary FSTs, alone or inside an archive."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from espresso_ext.runtime.errors import EspressoError

_MAGIC = 2125659606
ARC = np.dtype([("label", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])
STATE = np.dtype([("final", "<f4"), ("first", "<u4"), ("count", "<u4"), ("epsilons", "<u4"), ("silent", "<u4")])
"""A state of a const FST: its final cost, its first arc, and its counts of all arcs, unlabelled and silent ones."""
_HAS_SYMBOLS, _IS_ALIGNED, _ALIGNMENT = 3, 4, 16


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


@dataclass(frozen=True)
class ConstFst:
    """An FST in the layout that the search takes."""

    start: int
    states: np.ndarray
    arcs: np.ndarray

    @classmethod
    def from_arcs(cls, start: int, final_costs: np.ndarray, sources: np.ndarray, arcs: np.ndarray) -> "ConstFst":
        states = np.zeros(len(final_costs), STATE)
        for name, counted in {"count": ..., "epsilons": arcs["label"] == 0, "silent": arcs["output"] == 0}.items():
            states[name] = np.bincount(sources[counted], minlength=len(states))
        states["final"], states["first"] = final_costs, np.cumsum(states["count"]) - states["count"]
        return cls(start, states, arcs[np.argsort(sources, kind="stable")])

    def arcs_of(self, state: int) -> np.ndarray:
        _, first, count, *_ = self.states[state].item()
        return self.arcs[first : first + count]

    def sources(self) -> np.ndarray:
        """Each arc's source, in an FST as it was read."""
        return np.repeat(np.arange(len(self.states), dtype=np.int32), self.states["count"])


def read_fst(place: str) -> Fst:
    """`place` is a file, or `file:offset`."""
    match = re.fullmatch(r"(.*):(\d+)", place)
    fst = read_const_fst(Path(match[1]), int(match[2])) if match else read_const_fst(Path(place))
    finals, arcs = fst.states["final"].astype(float), fst.arcs
    return Fst(place, fst.start, finals, fst.sources().astype(int), arcs["target"], arcs["label"], arcs["cost"].copy())


def read_const_fst(path: Path, offset: int = 0) -> ConstFst:
    """Read a const FST or a vector FST. Its arcs are checked, since the search trusts them."""
    with path.open("rb") as file:
        file.seek(offset)
        try:
            if _unpack(file, "<i") != (_MAGIC,):
                raise ValueError
            kind, weights = (file.read(min(_unpack(file, "<I")[0], 99)) for _ in range(2))
            _, flags, _, start, *counts = _unpack(file, "<iiQqqq")
            if kind not in (b"vector", b"const") or weights != b"standard" or flags & _HAS_SYMBOLS:
                raise ValueError
            if not -1 <= start < counts[0] <= path.stat().st_size:
                raise ValueError
            fst = _read_vector(file, start, counts[0]) if kind == b"vector" else _read_const(file, start, counts, flags)
            if fst.arcs["target"].view("<u4").max(initial=0) >= max(len(fst.states), 1):
                raise ValueError
        except (struct.error, ValueError, MemoryError):
            raise EspressoError(
                f"{path}{f':{offset}' if offset else ''} is cut short, or is not a binary FST without symbol tables.",
                "Copy it again, or make it again with Kaldi.",
            ) from None
    return fst


def _read_vector(file: IO[bytes], start: int, count: int) -> ConstFst:
    finals, sizes, arcs = [], [], []
    for _ in range(count):
        final, size = _unpack(file, "<fq")
        arcs.append(file.read(min(max(size, 0), 1 << 24) * ARC.itemsize))
        finals.append(final)
        sizes.append(size)
    every = np.frombuffer(b"".join(arcs), ARC, sum(sizes))
    return ConstFst.from_arcs(start, np.array(finals), np.repeat(np.arange(count), sizes or 0), every)


def _read_const(file: IO[bytes], start: int, counts: list[int], flags: int) -> ConstFst:
    def read(dtype: np.dtype, count: int) -> np.ndarray:
        file.seek(-file.tell() % _ALIGNMENT if flags & _IS_ALIGNED else 0, 1)
        return np.fromfile(file, dtype, count).reshape(count)

    states, arcs = read(STATE, counts[0]), read(ARC, counts[1])
    ends = np.append(0, np.cumsum(states["count"], dtype=np.int64))
    epsilons = np.append(0, np.cumsum(arcs["label"] == 0, dtype=np.int32))
    if ends[-1] != len(arcs) or (ends[:-1] != states["first"]).any():
        raise ValueError
    states["epsilons"] = np.diff(epsilons[ends])
    return ConstFst(start, states, arcs)


def _unpack(file: IO[bytes], layout: str) -> tuple:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
