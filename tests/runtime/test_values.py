from argparse import ArgumentTypeError

import pytest

from espresso_ext.runtime import values

NUMBERS = [values.finite, values.above_zero, values.from_zero, values.share, values.number(-1, 1)]
WHOLE_NUMBERS = [values.positive, values.natural, values.whole_number(-5, 5)]


@pytest.mark.parametrize("parse", NUMBERS + WHOLE_NUMBERS)
def test_what_is_no_finite_number_is_refused_by_name(parse):
    for text in ["inf", "-inf", "Infinity", "nan", "1e999", "9" * 5000, "", "abc", "0,5", "²"]:
        with pytest.raises(ArgumentTypeError, match=f"expected .*number.*, not '{text}'"):
            parse(text)


@pytest.mark.parametrize(
    ("parse", "taken", "refused"),
    [
        (values.whole_number(-1, 1000), {"-1": -1, "1000": 1000}, ["-2", "1001", "1.0"]),
        (values.positive, {"1": 1, "007": 7}, ["0", "-1", str(2**63)]),
        (values.natural, {"0": 0}, ["-1"]),
        (values.number(0, 2), {"0": 0, "2": 2, "1e-3": 0.001}, ["-0.1", "2.01"]),
        (values.above_zero, {".5": 0.5}, ["0"]),
        (values.from_zero, {"0": 0}, ["-1"]),
        (values.share, {"0": 0, "0.99": 0.99}, ["1"]),
        (values.normalization, {"True": True, "0": False, "TR": "tr", "az": "az"}, ["turkish", ""]),
    ],
)
def test_the_ends_of_each_range(parse, taken, refused):
    assert {text: parse(text) for text in taken} == taken
    for text in refused:
        with pytest.raises(ArgumentTypeError):
            parse(text)
