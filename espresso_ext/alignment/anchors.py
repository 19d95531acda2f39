"""Finding where the text and the network's best guesses agree. Either may have parts that the other lacks."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from more_itertools import map_reduce

_SHORTEST_RUN = 4
"""Fewer letters or phones in a row agree by chance too often."""
_PAIRS_A_UNIT = 20
"""Runs are made longer until no more than this many pairs agree for each unit, so the time grows with the length."""


def find_anchors(text: Sequence[int], heard: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of positions at which the same run of units begins, rising in both sequences."""
    length, most = _SHORTEST_RUN, _PAIRS_A_UNIT * (len(text) + len(heard))
    while True:
        counts = Counter(_runs(heard, length))
        if sum(counts[run] for run in _runs(text, length)) <= most:
            return common_subsequence(list(_runs(text, length)), list(_runs(heard, length)))
        length += length // _SHORTEST_RUN


def _runs(units: Sequence[int], length: int) -> Iterator[int]:
    return (hash(tuple(units[first : first + length])) for first in range(len(units) - length + 1))


def common_subsequence(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int]]:
    """The positions of a longest common subsequence, by the method of Hunt and Szymanski (1977)."""
    places = map_reduce(reversed(range(len(second))), second.__getitem__)
    ends: list[int] = []  # For each length, the earliest place in `second` at which a subsequence so long can end.
    chains: list[tuple] = [()]  # Those subsequences, each as its last pair and the chain before it.
    for row, value in enumerate(first):
        for column in places.get(value, ()):
            length = bisect_left(ends, column)
            if length == len(ends) or column < ends[length]:
                ends[length : length + 1] = [column]
                chains[length + 1 : length + 2] = [((row, column), chains[length])]
    pairs, chain = [], chains[-1]
    while chain:
        pair, chain = chain
        pairs.append(pair)
    return pairs[::-1]
