"""Parsers for the values of command-line options. This module imports only the standard library."""

import math
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

INT32_MAX = 2**31 - 1
"""The largest whole number that Kaldi's options take."""
MIN_FRAME_SHIFT, MAX_FRAME_SHIFT = 0.001, 1

Normalization = bool | str
"""Whether text is normalised. A language code means yes, with that language's rules for lower case."""
ESPEAK = "espeak"
"""The value of --lexicon that names the program espeak-ng, and not a file."""
DOTLESS_I_LANGUAGES = ("tr", "az")
Layers = int | str
"""One of an encoder's layers, or several side by side, as in "5+9". Each of those gets its own stream of codes."""
Value = TypeVar("Value")

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def _parser(
    expected: str, convert: Callable[[str], Value], is_allowed: Callable[[Value], object] = lambda _: True
) -> Callable[[str], Value]:
    """A parser for argparse. If the text cannot be converted or is not allowed, its error says what is `expected`."""

    def parse(text: str) -> Value:
        with suppress(ValueError, KeyError, ZeroDivisionError):
            if is_allowed(value := convert(text)):
                return value
        raise ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse


def _int64(text: str) -> int:
    if abs(value := int(text)) >= 2**63:
        raise ArgumentTypeError(f"expected a whole number that fits in 64 bits, not {text!r}")
    return value


def _fraction(text: str) -> float:
    above, _, below = text.partition("/")
    return float(above) / float(below or 1)


def _layers(text: str) -> Layers:
    """Whether the encoder has these layers is checked when it is opened."""
    return "+".join(map(str, layers_of(text))) if "+" in text[1:] else int(text)


def layers_of(value: Layers) -> tuple[int, ...]:
    return tuple(map(int, str(value).split("+")))


def whole_number(low: int, high: int) -> Callable[[str], int]:
    """A parser of the whole numbers from `low` to `high`, both included."""
    return _parser(f"a whole number from {low:,} to {high:,}", int, lambda value: low <= value <= high)


def number(low: float, high: float) -> Callable[[str], float]:
    """A parser of the numbers from `low` to `high`, both included."""
    return _parser(f"a number from {low:g} to {high:g}", float, lambda value: low <= value <= high)


def one_of(*names: str) -> Callable[[str], str]:
    """A parser that takes one of these names, in any letter case."""
    return _parser(f"one of {', '.join(names)}", lambda text: {name.lower(): name for name in names}[text.lower()])


positive = _parser("a whole number above 0", _int64, lambda value: value > 0)
natural = _parser("a whole number from 0 up", _int64, lambda value: value >= 0)
finite = _parser("a finite number", float, math.isfinite)
above_zero = _parser("a finite number above 0", float, lambda value: 0 < value < math.inf)
# Adding 0 turns -0.0 into 0.0, so that the two give one folder's name.
from_zero = _parser("a finite number from 0 up", lambda text: float(text) + 0, lambda value: 0 <= value < math.inf)
share = _parser("a number from 0 to below 1", float, lambda value: 0 <= value < 1)
boolean = _parser("true or false", lambda text: _BOOLEANS[text.lower()])
device_name = _parser("auto, cpu, cuda or cuda:N", str, re.compile(r"auto|cpu|cuda(:\d+)?").fullmatch)
frame_shift = _parser(
    f"seconds from {MIN_FRAME_SHIFT} to {MAX_FRAME_SHIFT}, such as 0.08 for 12.5 Hz or 1/75 for 75 Hz",
    _fraction,
    lambda seconds: MIN_FRAME_SHIFT <= seconds <= MAX_FRAME_SHIFT,
)
normalization: Callable[[str], Normalization] = _parser(
    "true, false, or tr or az for the lower case of Turkish and Azerbaijani",
    lambda text: text.lower() if text.lower() in DOTLESS_I_LANGUAGES else _BOOLEANS[text.lower()],
)
layers = _parser(
    "a layer's number, or several in rising order, as in 5+9",
    _layers,
    lambda value: list(layers_of(value)) == sorted(set(layers_of(value))),
)


def is_hub_name(name: str | os.PathLike[str]) -> bool:
    """Whether the name has the form `owner/name`, and there is no folder `owner`."""
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", os.fspath(name)) is not None and not Path(name).parent.exists()


def is_neural_lm(lm: Path) -> bool:
    """Whether this is a model's folder or a name on the hub, such as distilbert/distilgpt2, rather than a file."""
    if lm.exists():
        return lm.is_dir()
    looks_like_a_file = lm.suffix.lower() in (".arpa", ".carpa", ".gz", ".lm") or lm.parent.is_dir()
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(lm)) is not None and not looks_like_a_file


def is_pattern(path: str) -> bool:
    """Whether a path has a glob's wildcards or braces, with which it may stand for a dataset's shards."""
    return any(mark in path for mark in "*?[{")


def flag(name: str) -> str:
    """The option that sets a variable: `--stop-stage` for `stop_stage`."""
    return f"--{name.replace('_', '-')}"
