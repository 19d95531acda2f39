"""The costs of words in Kaldi's two forms of an n-gram LM: G.fst, and the G.carpa that rescores it."""

import math
import struct
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.kaldi.fst import read_const_fst
from espresso_ext.recognition.decoding.word_lattice import END_OF_WORDS
from espresso_ext.runtime.errors import EspressoError

_REMEMBERED_STEPS = 100_000
_UNKNOWN_COST = 100.0
"""For a word that an LM lacks. It is finite, so that a lattice always keeps a path."""
_Places = tuple[tuple[int, float], ...]
"""States of G.fst, each with its cost above the best of them."""


class FstLm:
    """As in the graph, a path may back off although the longer n-gram exists, and the cheapest path counts."""

    def __init__(self, file: Path) -> None:
        fst = read_const_fst(file)
        keys = fst.sources().astype(np.int64) << 32 | fst.arcs["output"]
        order = np.argsort(keys, kind="stable")
        self._keys, self._arcs, self._finals = keys[order], fst.arcs[order], fst.states["final"]
        self.start: _Places = ((fst.start, 0),)
        self.step = lru_cache(_REMEMBERED_STEPS)(self._step)

    def forget(self, history: _Places) -> tuple[_Places, float]:
        """Back off to the unigrams."""
        state, cost = min((each for each in self._backed_off(history) if not self._follow(each[0], 0)), key=_cost)
        return ((state, 0),), cost

    def _step(self, history: _Places, word: int) -> tuple[_Places, float]:
        places = self._backed_off(history)
        if word == END_OF_WORDS:
            return (), min(cost + float(self._finals[state]) for state, cost in places)
        reached = [(target, cost + more) for state, cost in places for target, more in self._follow(state, word)]
        if not reached:
            return history, _UNKNOWN_COST
        cheapest = dict(sorted(reached, key=_cost, reverse=True))
        best = min(cheapest.values())
        return tuple((state, round(cost - best, 4)) for state, cost in sorted(cheapest.items())), best

    def _backed_off(self, history: _Places) -> list[tuple[int, float]]:
        places = list(history)
        for state, cost in places:  # The list grows.
            places += ((target, cost + more) for target, more in self._follow(state, 0))
        return places

    def _follow(self, state: int, word: int) -> list[tuple[int, float]]:
        first, stop = self._keys.searchsorted((key := state << 32 | word, key + 1))
        return [(target, cost) for *_, cost, target in self._arcs[first:stop].tolist()]


def _cost(place: tuple[int, float]) -> float:
    return place[1]


class ConstArpaLm:
    """A trie in one array. A node is its log probability, its back-off weight, and a count of (word, child) pairs."""

    def __init__(self, file: Path) -> None:
        try:
            content = np.memmap(file, mode="r").data
            header = struct.Struct("<2x14s9sxixixixi10x11xxq")
            kind, _, begin, self._end, self._unknown, self._order, size = header.unpack_from(content)
            place = header.size + 4 * size
            self._trie = np.frombuffer(content, "<i4", size, header.size)
            self._reals, tables = self._trie.view("<f4"), []
            for tags in ("</LmStates> <LmUnigram> ", "</LmUnigram> <LmOverflow> "):
                layout = struct.Struct(f"<{len(tags)}xxi")
                (count,) = layout.unpack_from(content, place)
                tables.append(np.frombuffer(content, "<i8", count, place + layout.size))
                place += layout.size + tables[-1].nbytes
            if kind != b"<ConstArpaLm> ":
                raise ValueError
        except (ValueError, struct.error):
            raise EspressoError(f"{file} is cut short, or is not a compiled LM.", "Copy it again.") from None
        self._unigrams, self._far_nodes = tables  # Both count places from 1, and have 0 for none.
        self.start = (begin,)
        self.step = lru_cache(_REMEMBERED_STEPS)(self._step)

    def forget(self, history: tuple[int, ...]) -> tuple[tuple[int, ...], float]:
        """Back off to the unigrams."""
        return (), -sum(self._find(history[first:])[1] for first in range(len(history)))

    def _step(self, history: tuple[int, ...], word: int) -> tuple[tuple[int, ...], float]:
        word = self._end if word == END_OF_WORDS else word
        gram, total = (*history, word if self._find((word,))[0] > -math.inf else self._unknown), 0.0
        for first in range(len(gram)):
            if (weight := self._find(gram[first:])[0]) > -math.inf:
                break
            total += self._find(gram[first:-1])[1]
        after = gram[max(len(gram) + 1 - self._order, 0) :]
        while after and not self._find(after)[2]:
            after = after[1:]
        return after, min(-total - weight, _UNKNOWN_COST)

    def _find(self, gram: tuple[int, ...]) -> tuple[float, float, int]:
        """The n-gram's log probability, its back-off weight, and the number of words that continue it."""
        missing = -math.inf, 0.0, 0
        if not gram or not 0 <= gram[0] < len(self._unigrams) or (node := int(self._unigrams[gram[0]]) - 1) < 0:
            return missing
        for length, word in enumerate(gram[1:], 2):
            words = self._trie[node + 3 : node + 3 + 2 * int(self._trie[node + 2]) : 2]
            if (number := bisect_left(words, word)) == len(words) or words[number] != word:
                return missing
            child = int(self._trie[place := node + 4 + 2 * number])
            if child % 2 == 0:  # A leaf has only its log probability, which stands in place of its offset.
                return (float(self._reals[place]), 0.0, 0) if length == len(gram) else missing
            offset = int(child / 2)
            node = node + offset if offset > 0 else int(self._far_nodes[-offset]) - 1
        return float(self._reals[node]), float(self._reals[node + 1]), int(self._trie[node + 2])


@dataclass(frozen=True)
class WithNewWords:
    """An LM with more words, which have these costs after any history, and leave none."""

    lm: FstLm | ConstArpaLm
    costs: Mapping[int, float]

    @property
    def start(self) -> Any:
        return self.lm.start

    def step(self, history: Any, word: int) -> tuple[Any, float]:
        if word not in self.costs:
            return self.lm.step(history, word)
        history, cost = self.lm.forget(history)
        return history, cost + self.costs[word]
