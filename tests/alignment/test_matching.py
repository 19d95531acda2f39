from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from espresso_ext.alignment.matching import match

words = st.lists(st.sampled_from("abc"), max_size=9)


def score_of(pairs, text, heard):
    """Two for a match. Between matches, minus one for each substitution, or minus three for a gap of any size."""
    score = 2 * len(pairs)
    for (a, b), (c, d) in pairwise([(-1, -1), *pairs, (len(text), len(heard))]):
        score -= min(c - a - 1, 3) if c - a == d - b else 3
    return score


def best_score(text, heard):
    @cache
    def after(row, column):
        rest = score_of([], text[row:], heard[column:])
        cells = [(a, b) for a in range(row, len(text)) for b in range(column, len(heard)) if text[a] == heard[b]]
        return max([rest, *(score_of([], text[row:a], heard[column:b]) + 2 + after(a + 1, b + 1) for a, b in cells)])

    return after(0, 0)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(words, words)
def test_the_matching_is_the_best_of_all(text, heard):
    pairs = match(text, heard)
    assert all(text[a] == heard[b] for a, b in pairs)
    assert all(a < c and b < d for (a, b), (c, d) in pairwise(pairs))
    assert score_of(pairs, text, heard) == best_score(text, heard)


@pytest.mark.parametrize("repeats", [1, 8])
def test_long_gaps_in_either_sequence_do_not_scatter_the_words_beside_them(repeats):
    random = np.random.default_rng(0)
    true = list(map(str, random.integers(30, size=4000 // repeats))) * repeats
    extra = list(map(str, random.integers(30, size=700)))
    text = [*true[:1000], *true[1130:3000], *extra, *true[3000:]]
    expected = [*range(1000), *range(1130, 3000), *[None] * 700, *range(3000, 4000)]
    found = dict(match(text, true))
    assert sum(found.get(position) != place for position, place in enumerate(expected)) <= 4
