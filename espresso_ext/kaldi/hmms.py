"""Reading a transition model and a tree without Kaldi's programs, to know the HMM of a phone in its context."""

import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espresso_ext.runtime.errors import EspressoError

_PDF_CLASS = -1
"""The key under which a tree asks for the pdf class. Keys from 0 up are places in the window of phones."""
_Question = Callable[[dict[int, int]], int]


class _Reader:
    """The fields of one of Kaldi's files, which is binary or text."""

    def __init__(self, content: bytes) -> None:
        self._content, self._place = content, 2
        self.is_text = not content.startswith(b"\0B")
        self._fields = iter(content.decode().split() if self.is_text else ())

    def token(self, expected: str | None = None) -> str:
        if self.is_text:
            token = next(self._fields)
        else:
            start, self._place = self._place, self._content.index(b" ", self._place) + 1
            token = self._content[start : self._place - 1].decode()
        if expected not in (None, token):
            raise ValueError
        return token

    def integer(self) -> int:
        return int(self.token()) if self.is_text else self._unpack("<xi")[0]

    def real(self) -> float:
        return self._unpack("<xf")[0]

    def vector(self, kind: str = "i") -> Sequence:
        if self.is_text:
            self.token("[")
            return list(map(int if kind == "i" else float, iter(self.token, "]")))
        return self._unpack(f"<{self.integer()}{kind}")

    def _unpack(self, layout: str) -> tuple:
        values = struct.unpack_from(layout, self._content, self._place)
        self._place += struct.calcsize(layout)
        return values


@contextmanager
def _reading(file: Path, what: str) -> Iterator[_Reader]:
    try:
        yield _Reader(file.read_bytes())
    except (ValueError, LookupError, StopIteration, struct.error):
        raise EspressoError(f"{file} is cut short, or is not {what} of Kaldi's.", "Copy it again.") from None


class Transition(NamedTuple):
    """A transition of a phone's HMM. Its number is the input label of its arcs in a graph."""

    phone: int
    source: int
    target: int
    pdf: int
    is_last: bool
    """Whether it leaves the phone. In our graphs, the self-loops of its source still follow it."""
    log_probability: float = 0


class _HmmState(NamedTuple):
    classes: tuple[int, int]
    """The pdf classes of its forward transitions and of its self-loop."""
    targets: list[int]


class TransitionModel:
    """The start of a final.mdl. `transitions` is indexed by their numbers, and so its first is a filler."""

    def __init__(self, file: Path) -> None:
        self.transitions = [Transition(0, 0, 0, 0, False)]
        self._numbers: dict[tuple[int, ...], range] = {}
        with _reading(file, "a transition model") as reader:
            reader.token("<TransitionModel>")
            reader.token("<Topology>")
            self._topology = _read_text_topology(reader) if reader.is_text else _read_binary_topology(reader)
            has_loop_pdfs = reader.token() == "<Tuples>"
            for _ in range(reader.integer()):
                phone, state, pdf = (reader.integer() for _ in range(3))
                self._add_state(phone, state, pdf, reader.integer() if has_loop_pdfs else pdf)
            for token in (None, "<LogProbs>") if reader.is_text else (None, "<LogProbs>", "FV"):
                reader.token(token)
            pairs = zip(self.transitions, reader.vector("f"), strict=True)
            self.transitions = [each._replace(log_probability=value) for each, value in pairs]
        self.is_chain = any(len(set(states[0].classes)) > 1 for states in self._topology.values())
        """Whether it has LF-MMI's topology, in which a self-loop has a pdf of its own."""
        self.pdfs = np.array([each.pdf for each in self.transitions], np.int32)

    def _add_state(self, phone: int, state: int, pdf: int, loop_pdf: int) -> None:
        first, (*states, _) = len(self.transitions), self._topology[phone]
        self.transitions += (
            Transition(phone, state, target, loop_pdf if target == state else pdf, target == len(states))
            for target in states[state].targets
        )
        self._numbers[phone, state, pdf, loop_pdf] = range(first, len(self.transitions))

    def hmm(self, tree: "Tree", left: int, phone: int, right: int) -> tuple[range, ...]:
        """The numbers of each state's transitions, for the phone between these two."""
        states = []
        for number, state in enumerate(self._topology[phone][:-1]):
            pdf, loop_pdf = (tree.pdf(left, phone, right, each) for each in state.classes)
            states.append(self._numbers[phone, number, pdf, loop_pdf])
        return tuple(states)

    def costs(self, numbers: range, transition_scale: float, self_loop_scale: float) -> dict[int, float]:
        """A graph's costs for one state's transitions. The chance of staying or leaving has its own scale."""
        weights = {number: self.transitions[number].log_probability for number in numbers}
        loops = [number for number in numbers if self.transitions[number].source == self.transitions[number].target]
        leaving = math.log1p(-sum(math.exp(weights[number]) for number in loops))
        return {
            number: -self_loop_scale * weight
            if number in loops
            else -self_loop_scale * leaving - transition_scale * (weight - leaving)
            for number, weight in weights.items()
        }


def _read_text_topology(reader: _Reader) -> dict[int, list[_HmmState]]:
    """Each phone's states. The last one ends the phone, and has no pdf."""
    topology: dict[int, list[_HmmState]] = {}
    for entry in " ".join(iter(reader.token, "</Topology>")).split("<ForPhones>")[1:]:
        phones, *states = entry.replace("</ForPhones>", "").split("<State>")
        hmm = []
        for state in states:
            classes = list(map(int, re.findall(r"PdfClass> (\S+)", state))) or [-1]
            hmm.append(_HmmState((classes[0], classes[-1]), list(map(int, re.findall(r"<Transition> (\S+)", state)))))
        topology |= dict.fromkeys(map(int, phones.split()), hmm)
    return topology


def _read_binary_topology(reader: _Reader) -> dict[int, list[_HmmState]]:
    phones, entry_of_phone, count = reader.vector(), reader.vector(), reader.integer()
    has_loop_classes = count == -1

    def read_state() -> _HmmState:
        forward = reader.integer()
        classes = forward, reader.integer() if has_loop_classes else forward
        return _HmmState(classes, [(reader.integer(), reader.real())[0] for _ in range(reader.integer())])

    count = reader.integer() if has_loop_classes else count
    entries = [[read_state() for _ in range(reader.integer())] for _ in range(count)]
    reader.token("</Topology>")
    return {phone: entries[entry_of_phone[phone]] for phone in phones}


class Tree:
    """A decision tree, from a phone with its neighbours to its pdfs."""

    def __init__(self, file: Path) -> None:
        with _reading(file, "a tree") as reader:
            reader.token("ContextDependency")
            width, self._centre = reader.integer(), reader.integer()
            reader.token("ToPdf")
            self._root = _read_question(reader)
        self.sees_right = width > self._centre + 1

    def pdf(self, left: int, phone: int, right: int, pdf_class: int) -> int:
        return self._root({self._centre - 1: left, self._centre: phone, self._centre + 1: right, _PDF_CLASS: pdf_class})


def _read_question(reader: _Reader) -> _Question:
    """A node of the tree is a leaf (CE), a table of nodes (TE), or a split in two (SE)."""
    if (kind := reader.token()) in ("CE", "NULL"):
        pdf = reader.integer() if kind == "CE" else -1
        return lambda _: pdf
    key = reader.integer()
    if kind == "TE":
        size, _ = reader.integer(), reader.token("(")
        table = [_read_question(reader) for _ in range(size)]
        reader.token(")")
        return lambda event: table[event[key]](event)
    values, _ = frozenset(reader.vector()), reader.token("{")
    yes, no = _read_question(reader), _read_question(reader)
    reader.token("}")
    return lambda event: (yes if event[key] in values else no)(event)
