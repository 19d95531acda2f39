"""Adding words to a compiled graph, without compiling it again.

A small graph of the new words is entered from the states at which the LM has backed off to its unigrams, and leads back
to them. A graph has such a state for each phone that can come before a word, so the words get their true neighbours,
and the result is what a unigram in the LM would give. With triphones there are no such states, since the graph has
already chosen the next phone. There a new word stands between two sentences of the LM, with silence for its neighbours.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.ctc import SPACE
from espresso_ext.kaldi.fst import ARC, ConstFst
from espresso_ext.kaldi.hmms import TransitionModel, Tree
from espresso_ext.kaldi.lang import SILENCE, SILENCE_COST, mark_positions
from espresso_ext.lm.lexicon import Pronunciation

_SENTENCE_BREAK = 3.0
"""About what it costs to end a sentence. With triphones, a new word gets this back."""
_COST_PER_PHONE = 2.5
"""A word's cost is paid in such parts, as in a compiled graph. All at once, it would push the word out of the beam."""
_LONGEST_BACKOFF = 8
"""The most arcs without a frame that lie between a word's last phone and the unigrams."""


class NewWord(NamedTuple):
    label: int
    variants: Sequence[Pronunciation]


class _Place(NamedTuple):
    """A state between two phones, with the phone before it and what it costs to go on from there."""

    state: int
    left: int
    cost: float = 0


_Places = tuple[_Place, ...]


class Hmms:
    """What turns phones into the arcs of a folder's graph."""

    def __init__(self, folder: Path, model: TransitionModel) -> None:
        self.model, self.tree = model, Tree(folder / "tree")
        self.phones = {phone: int(n) for phone, n in read_table(folder / "phones.txt", "phone number").items()}
        self.is_ctc = SPACE in self.phones
        self.scales = (0.0, 0.0) if self.is_ctc else (1.0, 1.0 if model.is_chain else 0.1)
        """The transition scale and the self-loop scale with which the graph was compiled."""


def splice(graph: ConstFst, hmms: Hmms, phrases: Sequence[Sequence[NewWord]], cost: float) -> ConstFst:
    """The graph with these phrases, each at the given LM cost. The graph must be as it was read."""
    side = _SideGraph(graph, hmms)
    for phrase in phrases:
        side.add(phrase, cost)
    return side.joined()


def _unigram_states(graph: ConstFst, hmms: Hmms) -> dict[int, list[int]]:
    """The states of the LM's unigrams, each with the phones that lead to it.

    They can end the sentence, have no arc to back off by, and begin words with as many phones as any state does. If a
    phone ends only one word, its state has been merged with that word's own, and has its bigrams too.
    """
    phone_of = np.array([each.phone for each in hmms.model.transitions])
    first_phones = [number for phone, number in hmms.phones.items() if phone.endswith(("_B", "_S"))]
    begins = np.isin(phone_of, first_phones) & [each.source == 0 != each.target for each in hmms.model.transitions]
    begun, most, breadth = np.where(begins, phone_of, 0), 1, {}
    for state in sorted(_last_states(graph), key=graph.states["count"].__getitem__, reverse=True):
        if len(arcs := graph.arcs_of(state)) < most:
            break
        breadth[state] = len(set(begun[arcs["label"]].tolist()) - {0})
        most = max(most, breadth[state])
    states = [state for state, count in breadth.items() if count == most]
    leads_to = np.full(len(graph.states), -1, np.int32)
    leads_to[states] = states
    labels, targets = graph.arcs["label"], graph.arcs["target"]
    epsilons = np.flatnonzero(labels == 0)
    sources, followers = np.searchsorted(graph.states["first"], epsilons, "right") - 1, targets[epsilons]
    for _ in range(_LONGEST_BACKOFF):
        np.maximum.at(leads_to, sources, leads_to[followers])
    reached = leads_to[targets]
    is_last_phone = (reached >= 0) & (labels != 0)
    pairs = np.unique(reached[is_last_phone].astype(np.int64) << 32 | phone_of[labels[is_last_phone]])
    lefts: dict[int, list[int]] = {state: [] for state in states}
    for pair in pairs.tolist():
        lefts[pair >> 32].append(pair & 0xFFFFFFFF)
    return lefts


def _last_states(graph: ConstFst) -> list[int]:
    return np.flatnonzero(np.isfinite(graph.states["final"]) & (graph.states["epsilons"] == 0)).tolist()


class _SideGraph:
    """The new states and arcs. Words that begin alike share their first states, and are output at their end."""

    def __init__(self, graph: ConstFst, hmms: Hmms) -> None:
        self._graph, self._hmms, self._silence = graph, hmms, hmms.phones[SILENCE]
        self._arcs: list[tuple[int, tuple[int, int, float, int]]] = []
        self._final_costs: list[float] = []
        self._hmm_of = cache(partial(hmms.model.hmm, hmms.tree))
        self._after: dict[tuple[_Places, int, int, float], _Place] = {}
        self._entrances: dict[tuple[int, tuple[range, ...]], list[tuple[int, float, int]]] = {}
        unigrams = {} if hmms.tree.sees_right else _unigram_states(graph, hmms)
        # Costs have been pushed along the graph's paths. A state's final cost shows how much is left to pay there.
        finals = {state: float(graph.states["final"][state]) for state in unigrams or _last_states(graph)}
        self._end_cost = float(np.median(list(finals.values()))) if unigrams else 0
        self._entries = tuple(
            _Place(state, (unigrams.get(state) or [self._silence])[0], cost - self._end_cost)
            for state, cost in finals.items()
        )
        self._exits: dict[int, list[tuple[int, float]]] = {}
        for state, lefts in unigrams.items():
            for left in lefts:
                self._exits.setdefault(left, []).append((state, self._end_cost - finals[state]))
        self._other_exits = self._exits.get(self._silence, [(graph.start, -_SENTENCE_BREAK)])
        if not unigrams:
            start = (_Place(graph.start, self._silence),)
            self._entries += (*start, self._phone(start, self._silence, self._silence))

    def add(self, phrase: Sequence[NewWord], cost: float) -> None:
        places = self._entries
        for word in phrase:
            ends = tuple(self._word(places, word.label, phones, cost) for phones in word.variants)
            cost = 0
            ends = (*ends, self._phone(ends, self._silence, self._silence))
            places = ends
            if self._hmms.is_ctc:  # One space or more must follow.
                places = (self._phone(ends, self._hmms.phones[SPACE], self._silence),)
                self._connect(places, places[0], 0, 0)
        for end in ends:
            self._final_costs[end.state - len(self._graph.states)] = self._end_cost
        for place in places:
            for target, exit_cost in self._exits.get(place.left, self._other_exits):
                self._arcs.append((place.state, (0, 0, exit_cost, target)))

    def joined(self) -> ConstFst:
        """The whole graph. An old state that gains arcs gets a copy of its own beside them."""
        graph, sources = self._graph, np.array([source for source, _ in self._arcs])
        changed = np.unique(sources[sources < len(graph.states)])
        owners = np.concatenate([changed, len(graph.states) + np.arange(len(self._final_costs))])
        sources = np.concatenate([np.repeat(changed, graph.states["count"][changed]), sources])
        arcs = np.concatenate([*map(graph.arcs_of, changed), np.array([arc for _, arc in self._arcs], ARC)])
        finals = np.concatenate([graph.states["final"][changed], self._final_costs])
        side = ConstFst.from_arcs(0, finals, np.searchsorted(owners, sources), arcs)
        side.states["first"] += len(graph.arcs)
        states = _concatenated(graph.states, side.states[len(changed) :])
        states[changed] = side.states[: len(changed)]
        return ConstFst(graph.start, states, _concatenated(graph.arcs, side.arcs))

    def _word(self, places: _Places, label: int, phones: Pronunciation, cost: float) -> _Place:
        for phone, right in pairwise([*map(self._hmms.phones.__getitem__, self._marked(phones)), self._silence]):
            paid = min(cost, _COST_PER_PHONE)
            places, cost = (self._phone(places, phone, right, paid),), cost - paid
        cost += 0 if self._hmms.is_ctc else SILENCE_COST
        self._arcs.append((places[0].state, (0, label, cost, end := self._new_state())))
        return _Place(end, places[0].left)

    def _marked(self, phones: Pronunciation) -> Iterator[str]:
        """CTC needs a blank between two equal letters."""
        for marked, phone, following in zip(mark_positions(phones), phones, [*phones[1:], None], strict=True):
            yield marked
            if phone == following and self._hmms.is_ctc:
                yield f"{SILENCE}_I"

    def _phone(self, places: _Places, phone: int, right: int, cost: float = 0) -> _Place:
        """The place after the phone, which follows any of these places."""
        right = right if self._hmms.tree.sees_right else 0
        key = places, phone, right, cost
        if (after := self._after.get(key)) is None:
            after = self._after[key] = _Place(self._new_state(), phone)
            self._connect(places, after, right, cost)
        return after

    def _connect(self, places: _Places, after: _Place, right: int, cost: float) -> None:
        for place in places:
            hmm = self._hmm_of(place.left, after.left, right)
            if (after.state, hmm) not in self._entrances:
                self._entrances[after.state, hmm] = self._hmm(hmm, after.state)
            for label, first_cost, target in self._entrances[after.state, hmm]:
                self._arcs.append((place.state, (label, 0, place.cost + cost + first_cost, target)))

    def _hmm(self, hmm: tuple[range, ...], after: int) -> list[tuple[int, float, int]]:
        """Add an HMM that leads to `after`, and return its first arcs. As in Kaldi's graphs, self-loops come last."""
        hmms, transitions = self._hmms, self._hmms.model.transitions
        leaving: list[list[tuple[int, float, int]]] = []
        for numbers in hmm:
            costs = hmms.model.costs(numbers, *hmms.scales)
            loops = [number for number in numbers if transitions[number].source == transitions[number].target]
            leaving.append([(number, costs[number], self._new_state()) for number in numbers if number not in loops])
            self._arcs += ((state, (loop, 0, costs[loop], state)) for *_, state in leaving[-1] for loop in loops)
        leaving.append([(0, 0, after)])
        for arcs in leaving[:-1]:
            for number, _, state in arcs:
                following = leaving[transitions[number].target]
                self._arcs += ((state, (label, 0, cost, target)) for label, cost, target in following)
        return leaving[0]

    def _new_state(self) -> int:
        self._final_costs.append(math.inf)
        return len(self._graph.states) + len(self._final_costs) - 1


def _concatenated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """numpy copies records field by field, and bytes ten times as fast."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
