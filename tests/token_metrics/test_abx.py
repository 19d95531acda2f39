from collections import Counter
from functools import cache
from itertools import permutations, product
from statistics import mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cosine

from espresso_ext.kaldi.phones import Phones
from espresso_ext.runtime.files import write_lines
from espresso_ext.token_metrics import dtw
from espresso_ext.token_metrics.abx import AbxTest, Estimate
from espresso_ext.token_metrics.boundaries import boundary_measures, count_hits
from espresso_ext.token_metrics.items import Item, choose_items

CODES = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), min_size=1, max_size=4).map(tuple)


def differing(first, second):
    return sum(a != b for a, b in zip(first, second, strict=True))


@cache
def best_of_all_paths(x, target, distance=differing):
    def paths(i, j):  # From the end, in the order of preference.
        if i == j == 0:
            yield [(0, 0)]
        for before in ((i - 1, j - 1), (i, j - 1), (i - 1, j)):
            if min(before) >= 0:
                yield from ([*path, (i, j)] for path in paths(*before))

    costs = ([distance(x[i], target[j]) for i, j in path] for path in paths(len(x) - 1, len(target) - 1))
    return mean(min(costs, key=sum))


def error_of_all_triplets(rows, across):
    cells, pairs = {}, {}
    for (a, a_codes), (b, b_codes), (x, x_codes) in permutations(rows, 3):
        if x.phone == a.phone != b.phone and a.speaker == b.speaker and (x.speaker != a.speaker) == across:
            to_a, to_b = best_of_all_paths(x_codes, a_codes), best_of_all_paths(x_codes, b_codes)
            cells.setdefault((a.phone, b.phone, a.speaker, x.speaker), []).append(0.5 if to_a == to_b else to_a > to_b)
    for cell, mistakes in cells.items():
        pairs.setdefault(cell[:2], []).append(np.mean(mistakes))
    return 100 * mean(map(mean, pairs.values())) if pairs else np.nan


def item(phone, speaker, utterance):
    return Item(f"{speaker}-{utterance}", 0, 0.1, str(phone), "SIL", "SIL", str(speaker))


@settings(max_examples=40)
@given(st.lists(CODES, min_size=1, max_size=4), st.lists(CODES, min_size=1, max_size=4))
def test_warping_finds_the_best_of_all_paths(xs, targets):
    packed = (dtw.Sequences(list(map(np.array, each))) for each in (xs, targets))
    there, back = dtw.warp(*packed, dtw.differing_codes)
    np.testing.assert_allclose(there, [[best_of_all_paths(x, t) for t in targets] for x in xs], 1e-6)
    np.testing.assert_allclose(back, [[best_of_all_paths(t, x) for x in xs] for t in targets], 1e-6)


def test_a_tie_between_paths_is_broken_in_each_directions_own_way():
    x, target = ((0,), (1,), (0,)), ((0,), (2,), (0,), (1,))
    there, back = dtw.warp(dtw.Sequences([np.array(x)]), dtw.Sequences([np.array(target)]), dtw.differing_codes)
    expected = [best_of_all_paths(x, target), best_of_all_paths(target, x)]
    assert [there.item(), back.item()] == pytest.approx(expected) and expected == [2 / 4, 2 / 5]


def test_vectors_are_compared_by_their_angles():
    vectors = [np.random.default_rng(length).normal(size=(length, 5)) for length in (1, 2, 3, 4)]
    packed = [dtw.Sequences(list(map(dtw.unit_length, each))) for each in (vectors[::2], vectors[1::2])]
    rows = [tuple(map(tuple, each)) for each in vectors]
    expected = [
        [best_of_all_paths(x, t, lambda a, b: np.arccos(1 - cosine(a, b))) for t in rows[1::2]] for x in rows[::2]
    ]
    np.testing.assert_allclose(dtw.warp(*packed, dtw.angles)[0], expected, 1e-5)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.builds(item, st.integers(0, 2), st.integers(0, 2), st.integers(0, 1)), CODES), max_size=14)
)
def test_the_errors_are_those_of_all_triplets_also_with_an_utterance_left_out(rows):
    found = AbxTest([each for each, _ in rows]).errors([np.array(codes) for _, codes in rows], dtw.differing_codes)
    left_out = [None, *sorted({each.utterance for each, _ in rows})]
    for name, across in (("within", False), ("across", True)):
        expected = [error_of_all_triplets([row for row in rows if row[0].utterance != key], across) for key in left_out]
        assert (name not in found) == np.isnan(expected[0])
        if name in found:
            np.testing.assert_allclose([found[name].value, *found[name].without_fold], expected, atol=1e-9)


def test_the_interval_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(size=8)
    estimate = Estimate(values.mean(), (values.sum() - values) / 7)
    assert estimate.interval() == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert estimate.minus(Estimate(estimate.value - 1, estimate.without_fold - 1)).interval() == pytest.approx((1, 1))


def test_many_speakers_are_paired_equally_often():
    pairs = AbxTest([item(0, speaker, 0) for speaker in range(15)]).pairs
    assert len(set(map(frozenset, pairs))) == len(pairs) == 45 and set(Counter(np.ravel(pairs)).values()) == {6}


@pytest.mark.parametrize(
    "onset, offset, shift, frames",
    [
        (0.1, 0.16, 0.02, [5, 6, 7]),
        (0.11, 0.15, 0.02, [5, 6, 7]),
        (0.1, 0.14, 1 / 75, [7, 8, 9, 10]),
        (0.1, 0.21, 0.08, [1, 2]),
        (0.13, 0.17, 0.08, [1]),
        (0.15, 0.19, 0.08, [2]),
        (0.41, 0.45, 0.02, [19]),
    ],
)
def test_an_item_has_the_frames_centred_in_it_or_the_nearest(onset, offset, shift, frames):
    assert item(0, 0, 0)._replace(onset=onset, offset=offset).frames(np.arange(20), shift).tolist() == frames


def test_items_are_capped_and_leave_out_silence_and_rare_or_overlong_phones(tmp_path):
    said = "sil sil " + "A A A B B B B " * 12 + "RARE " * 3 + "A " * 51 + "<unk> B SPN " * 6
    write_lines(tmp_path / "phones", (f"u{number:02d} {said}" for number in range(60)))
    phones = Phones(tmp_path / "phones")
    items = choose_items(phones, {"u00": "s", "u01": "t"})
    assert Counter((each.speaker, each.phone) for each in items) == dict.fromkeys(product("st", "AB"), 10)
    assert all(round(each.offset - each.onset, 6) == 0.03 for each in items if each.phone == "A")
    assert items == choose_items(phones, {"u01": "t", "u00": "s"})
    items = choose_items(phones, {key: key for key in phones.lengths})
    assert len({each.speaker for each in items}) == 30 and {each.phone for each in items} == {"A", "B"}


@given(*[st.sets(st.integers(0, 30), max_size=12).map(sorted).map(np.array)] * 2)
def test_the_hits_are_the_largest_matching(true, found):
    near = abs(true[:, None] - found) <= 2
    assert count_hits(true * 0.01, found * 0.01) == near[linear_sum_assignment(near, maximize=True)].sum()


def test_boundaries_worked_by_hand():
    # Two of four boundaries are hit, by six guesses: recall 1/2, and over-segmentation 1/2.
    utterances = [([0.1, 0.2, 0.3], [0.09, 0.11, 0.23, 0.32]), ([0.5], [0.1, 0.2])]
    found = boundary_measures(tuple(map(np.array, each)) for each in utterances)
    assert list(found.values()) == pytest.approx([1 / 3, 1 / 2, 0.4, 1 - 0.5**0.5])
