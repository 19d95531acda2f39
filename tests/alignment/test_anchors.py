from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from espresso_ext.alignment.anchors import common_subsequence, find_anchors

units = st.lists(st.integers(0, 3), max_size=30)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(units, units)
def test_the_common_subsequence_is_a_longest_one(first, second):
    pairs = common_subsequence(first, second)
    assert all(first[a] == second[b] for a, b in pairs)
    assert all(a < c and b < d for (a, b), (c, d) in pairwise(pairs))
    assert len(pairs) == LCSseq.similarity(first, second)


def test_a_small_alphabet_takes_longer_runs():
    text = np.random.default_rng(0).integers(2, size=5000).tolist()
    pairs = find_anchors(text, text)
    assert all(a == b for a, b in pairs) and 5000 - 12 < len(pairs) < 5000 - 5
