"""The best path of a passage through its frames. The path may skip text, and pass over speech that has no text.

Each pronunciation is a row of states. Before each word and after the last lies a junction, which takes no time. From a
junction the path goes into the next word, into a pause or other speech and back, or on to any later junction.
Costs are in the units of the scores, in which a letter or phone that was clearly not said costs about 9.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from espresso_ext.alignment.posteriors import ANY_SOUND, ANY_UNIT, BLANK, PAUSE, Posteriors

_SKIP_COST, _OTHER_SPEECH_COST = (22.0, 2.0), (20.0, 15.0)
"""The cost of each end of a skip, and of entering speech that has no text: within a sentence, and between two."""
_SKIPPED_UNIT_COST = 1.5
_PAUSE_COST, _BLANK_COST = 4.0, 10.0
"""The cost of a second of pause within a sentence, and of blanks within a word. They keep each in one piece. A
second of other speech within a sentence costs half as much as a pause."""
_SHORTEST_PHONE, _CORE_WEIGHT = 0.03, 0.6
"""One frame of each phone has at least this weight, so a phone that was not said is costly however short it is."""


class Word(NamedTuple):
    variants: Sequence[Sequence[int]]
    """Its pronunciations, as columns of the posteriors. A word that has none matches any speech."""
    starts_sentence: bool


class Unit(NamedTuple):
    """A letter or phone on the path, with its first frame and one past its last."""

    column: int
    first: int
    stop: int


class _State(NamedTuple):
    column: int
    sources: list[tuple[int, float]]
    """The states or junctions from which it is reached, with the cost of each."""
    owner: tuple[int, int, int] | None = None
    """Its word, and the number and column of its unit in that word. A pause has none."""
    is_core: bool = False


def best_path(words: Sequence[Word], posteriors: Posteriors, frames: slice) -> dict[int, list[Unit]]:
    """The units of each word that was not skipped, by its position in `words`."""
    graph, found, frame = _Graph(words, posteriors), dict[int, list[Unit]](), frames.start
    for owner, group in groupby(graph.search(posteriors.scores(frames))):
        first, frame = frame, frame + len(list(group))
        if owner:
            position, _, column = owner
            found.setdefault(position, []).append(Unit(column, first, frame))
    return found


class _Graph:
    """The junctions are numbered first, and then the states."""

    def __init__(self, words: Sequence[Word], posteriors: Posteriors) -> None:
        self._is_ctc, self._shift, self._weight = posteriors.is_ctc, posteriors.frame_shift, posteriors.weight
        is_break = [*(word.starts_sentence for word in words), True]
        self._junctions, self._states = len(is_break), list[_State]()
        self._arrivals: list[list[int]] = [[] for _ in is_break]  # The states that lead to each junction.
        for junction, between in enumerate(is_break):
            pause = 0 if between else _PAUSE_COST * self._shift
            self._arrivals[junction] += [
                self._add(_State(PAUSE, [(junction, pause)]), pause),
                self._add(_State(ANY_SOUND, [(junction, _OTHER_SPEECH_COST[between])]), pause / 2),
            ]
        for position, word in enumerate(words):
            for variant in word.variants or [(ANY_UNIT, ANY_SOUND, ANY_UNIT)]:
                self._arrivals[position + 1].append(self._add_variant(position, variant))
        skipped = _SKIPPED_UNIT_COST * np.cumsum([0, *(min(map(len, word.variants), default=1) for word in words)])
        ends = np.array([_SKIP_COST[between] for between in is_break])
        # A skip from junction i to junction j costs `_leaving[i] + _landing[j]`.
        self._leaving, self._landing = (ends - skipped).astype(np.float32), (ends + skipped).astype(np.float32)

    def _add(self, state: _State, loop_cost: float = 0) -> int:
        number = self._junctions + len(self._states)
        state.sources.insert(0, (number, loop_cost))
        self._states.append(state)
        return number

    def _add_variant(self, position: int, columns: Sequence[int]) -> int:
        """Add a pronunciation's states, and return the last. In CTC, two equal letters need a blank between them."""
        last, blank_cost = position, _BLANK_COST * self._shift
        length = 1 if self._is_ctc else math.ceil(_SHORTEST_PHONE / self._shift - 1e-6)
        for number, column in enumerate(columns):
            sources, owner = [last], (position, number, column)
            if column == ANY_SOUND:
                last = self._add(_State(column, [(last, 0)], (position, 0, ANY_UNIT)), blank_cost)
                continue
            if column == ANY_UNIT:
                owner = (position, 0, column)
            elif self._is_ctc and number:
                before = columns[number - 1]
                blank = self._add(_State(BLANK, [(last, blank_cost)], (position, number - 1, before)), blank_cost)
                sources = [blank] if column == before else [blank, last]
            for state in range(length):
                last = self._add(_State(column, [(source, 0) for source in sources], owner, state == length // 2))
                sources = [last]
        return last

    def search(self, scores: np.ndarray) -> list[tuple[int, int, int] | None]:
        """The owner of the best path's state in each frame of the [frames, columns] scores."""
        count = self._junctions
        arcs = np.array([[*state.sources, state.sources[0]][:3] for state in self._states]).T
        sources, costs = np.ascontiguousarray(arcs[0], np.intp), np.ascontiguousarray(arcs[1], np.float32)
        columns, arrivals = np.array([state.column for state in self._states]), np.concatenate(self._arrivals)
        offsets = np.cumsum([0, *map(len, self._arrivals[:-1])])

        table = np.full((len(scores) + 1, count + len(columns)), -np.inf, np.float32)
        weights = np.array([max(self._weight, _CORE_WEIGHT * state.is_core) for state in self._states], np.float32)
        np.multiply(scores[:, columns], weights, out=table[1:, count:])
        table[0, self._arrivals[0][0]] = 0  # The path begins as if it were in the first pause.
        for frame, row in enumerate(table):
            if frame:
                row[count:] += (table[frame - 1][sources] - costs).max(0)
            reached = np.maximum.reduceat(row[arrivals], offsets)
            np.maximum(reached, np.maximum.accumulate(reached - self._leaving) - self._landing, out=row[:count])

        def backwards() -> Iterator[tuple[int, int, int] | None]:
            at = count - 1
            for frame in range(len(scores), 0, -1):
                row = table[frame]
                if at < count:
                    reached = np.maximum.reduceat(row[arrivals], offsets)
                    junction = at if reached[at] == row[at] else int((reached - self._leaving)[:at].argmax())
                    at = max(self._arrivals[junction], key=row.__getitem__)
                yield self._states[at - count].owner
                at = sources[(table[frame - 1][sources[:, at - count]] - costs[:, at - count]).argmax(), at - count]

        return list(backwards())[::-1]
