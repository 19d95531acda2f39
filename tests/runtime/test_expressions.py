import pytest
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext import EspressoError
from espresso_ext.runtime.expressions import parse_expression

ITEMS = st.lists(st.integers(-9, 9) | st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=3)


@given(ITEMS, st.integers(0, 9), ITEMS)
def test_sums_and_repeats_of_lists_are_as_in_python(first, count, second):
    assert parse_expression(f" {first}*{count}+{second} + 2 * {first}", "x") == first * count + second + 2 * first


@pytest.mark.parametrize(
    "text", ["exit()", "[1] * 999 * 999", "[[1] * 999] * 999", "9**9**9", "[1] + 1", "[1", "", "a"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(EspressoError, match="not a number or a list"):
        parse_expression(text, "x")
