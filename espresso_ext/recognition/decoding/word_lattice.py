"""A lattice of words: its best paths, its posteriors, and rescoring it."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

import numpy as np

WORD_ARC = np.dtype(
    [("source", "<i4"), ("target", "<i4"), ("word", "<i4"), ("frame", "<i4"), ("graph", "<f4"), ("acoustic", "<f4")]
)
"""`frame` is where the graph outputs the word, which is in or near it. `acoustic` has the search's acoustic scale."""
START, END = 0, 1
END_OF_WORDS = 0
"""The word of the arcs that lead to END."""
_REACH = 1.0
"""Another path's word counts as the same if it is output no further away than this share of the word's length."""
Frames = tuple[int, int]
"""A first frame, and one past the last."""


class NgramLm(Protocol):
    @property
    def start(self) -> Hashable: ...

    def step(self, history: Any, word: int) -> tuple[Hashable, float]:
        """The history after the word, and the word's cost. END_OF_WORDS ends the sentence."""


@dataclass(frozen=True)
class WordLattice:
    """Arcs that lead from START to END without a cycle. No two paths have the same words."""

    arcs: np.ndarray

    @classmethod
    def of_paths(cls, paths: Sequence[np.ndarray], extra_costs: Sequence[float]) -> "WordLattice":
        """A lattice of just these paths, with something added to the graph cost of each."""
        arcs, ends = np.concatenate(paths), np.cumsum([len(path) for path in paths]) - 1
        arcs["target"] = np.arange(len(arcs)) + END + 1
        arcs["source"] = arcs["target"] - 1
        arcs["source"][np.append(0, ends[:-1] + 1)], arcs["target"][ends] = START, END
        arcs["graph"][ends] += extra_costs
        return cls(arcs)

    def weighted(self, acoustic_scale: float, penalty: float) -> "WordLattice":
        arcs = self.arcs.copy()
        arcs["acoustic"] *= acoustic_scale
        arcs["graph"] += penalty * (arcs["word"] != END_OF_WORDS)
        return WordLattice(arcs)

    def favouring(self, words: np.ndarray, boost: float) -> "WordLattice":
        arcs = self.arcs.copy()
        arcs["graph"] -= boost * np.isin(arcs["word"], words)
        return WordLattice(arcs)

    def best_paths(self, margin: float = math.inf) -> Iterator[np.ndarray]:
        """The arcs of each path, from the best one up to those that cost `margin` more."""
        costs, rest = self._costs(), self._totals(END, np.minimum)
        excess = (costs + rest[self.arcs["target"]] - rest[self.arcs["source"]]).tolist()
        leaving, targets = self._leaving(), self.arcs["target"].tolist()
        # Among equals, the newest comes first, so that a path is finished before others are begun.
        order = count(0, -1)
        waiting: list[tuple[float, int, int, tuple[int, ...]]] = [(0, next(order), START, ())]
        while waiting:
            above_best, _, state, path = heapq.heappop(waiting)
            if state == END:
                yield self.arcs[list(path)]
            for arc in leaving[state]:
                if (cost := above_best + max(excess[arc], 0)) <= margin + 1e-6:
                    heapq.heappush(waiting, (cost, next(order), targets[arc], (*path, arc)))

    def confidences(self, path: np.ndarray, spans: Sequence[Frames], spelling: Callable[[int], str]) -> list[float]:
        """The posterior of each word of a path: that of all the arcs which output the same word in or near its span."""
        before, after = (self._totals(origin, np.logaddexp, sign=-1) for origin in (START, END))
        posteriors = np.exp(before[self.arcs["source"]] - self._costs() + after[self.arcs["target"]] - after[START])
        labels, places = np.unique(self.arcs["word"], return_inverse=True)
        words = np.array([spelling(label) for label in labels.tolist()])[places]
        said = [spelling(label) for label in path["word"][:-1].tolist()]
        frames, found = path["frame"][:-1].tolist(), []
        for number, (word, frame, (first, stop)) in enumerate(zip(said, frames, spans, strict=True)):
            low, high = frame - (reach := _REACH * max(stop - first, 1)), frame + reach
            if number and said[number - 1] == word:
                low = max(low, (frames[number - 1] + frame + 1) / 2)
            if said[number + 1 : number + 2] == [word]:
                high = min(high, (frames[number + 1] + frame) / 2)
            is_near = (min(low, frame) <= self.arcs["frame"]) & (self.arcs["frame"] <= high)
            found.append(min(float(posteriors[is_near & (words == word)].sum()), 1))
        return found

    def rescored(self, old: NgramLm, new: NgramLm) -> "WordLattice":
        """The same paths, with the costs of `new` in place of those of `old`."""
        leaving, arcs, result = self._leaving(), self.arcs.tolist(), []
        states: list[tuple[int, Hashable, Hashable]] = [(START, old.start, new.start), (END, None, None)]
        numbers = {state: number for number, state in enumerate(states)}
        for source, (state, old_history, new_history) in enumerate(states):  # The list grows.
            for _, target, word, frame, graph, acoustic in map(arcs.__getitem__, leaving[state]):
                (old_next, old_cost), (new_next, new_cost) = old.step(old_history, word), new.step(new_history, word)
                reached = states[END] if target == END else (target, old_next, new_next)
                if numbers.setdefault(reached, len(states)) == len(states):
                    states.append(reached)
                result.append((source, numbers[reached], word, frame, graph - old_cost + new_cost, acoustic))
        return WordLattice(np.array(result, WORD_ARC))

    def _costs(self) -> np.ndarray:
        return self.arcs["graph"].astype(float) + self.arcs["acoustic"]

    def _leaving(self) -> dict[int, list[int]]:
        leaving = defaultdict(list)
        for arc, source in enumerate(self.arcs["source"].tolist()):
            leaving[source].append(arc)
        return leaving

    def _totals(self, origin: int, combine: np.ufunc, sign: int = 1) -> np.ndarray:
        """For each state, the combined costs of the paths between it and START or END, times `sign`.

        Each round takes in the paths that are one arc longer.
        """
        near, far = (self.arcs[end] for end in (("source", "target") if origin == START else ("target", "source")))
        costs, empty = sign * self._costs(), np.full(max(near.max(), far.max()) + 1, sign * math.inf)
        empty[origin] = 0
        totals = empty
        while True:
            combine.at(longer := empty.copy(), far, totals[near] + costs)
            if np.array_equal(longer, totals):
                return totals
            totals = longer


def sentence_cost(lm: NgramLm, path: np.ndarray) -> float:
    history, total = lm.start, 0.0
    for word in path["word"].tolist():
        history, cost = lm.step(history, word)
        total += cost
    return total
