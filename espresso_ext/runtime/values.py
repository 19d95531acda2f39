"""Parsers for the values of command-line options. This module imports only the standard library."""

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

INT32_MAX = 2**31 - 1
"""The largest whole number that Kaldi's options take."""
_INT64_MAX = 2**63 - 1
MIN_FRAME_SHIFT, MAX_FRAME_SHIFT = 0.001, 1

Normalization = bool | str
"""Whether text is normalised. A language code means yes, with that language's rules for lower case."""
DOTLESS_I_LANGUAGES = ("tr", "az")
Layers = int | str
"""One of an encoder's layers, or several side by side, as in "5+9". Each of those gets its own stream of codes."""


def _refusal(expected: str, text: str) -> argparse.ArgumentTypeError:
    return argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")


def whole_number(low: int, high: int) -> Callable[[str], int]:
    """A parser of the whole numbers from `low` to `high`, both included."""

    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?\d{1,30}", text) or not low <= int(text) <= high:
            raise _refusal(f"a whole number from {low:,} to {high:,}", text)
        return int(text)

    return parse


def positive(text: str) -> int:
    if not text.isdecimal() or not text.strip("0"):
        raise _refusal("a whole number above 0", text)
    return whole_number(1, _INT64_MAX)(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise _refusal("a whole number from 0 up", text)
    return whole_number(0, _INT64_MAX)(text)


def _checked_float(text: str, expected: str, is_allowed: Callable[[float], bool]) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(text)) and is_allowed(value):
            return value
    raise _refusal(expected, text)


def finite(text: str) -> float:
    return _checked_float(text, "a finite number", lambda _: True)


def number(low: float, high: float) -> Callable[[str], float]:
    """A parser of the numbers from `low` to `high`, both included."""
    return lambda text: _checked_float(text, f"a number from {low:g} to {high:g}", lambda value: low <= value <= high)


def above_zero(text: str) -> float:
    return _checked_float(text, "a finite number above 0", lambda value: value > 0)


def from_zero(text: str) -> float:
    return abs(_checked_float(text, "a finite number from 0 up", lambda value: value >= 0))


def share(text: str) -> float:
    return _checked_float(text, "a number from 0 to below 1", lambda value: 0 <= value < 1)


def frame_shift(text: str) -> float:
    """Seconds, as a decimal number or as a fraction such as 1/75."""
    above, _, below = text.partition("/")
    with suppress(ValueError, ZeroDivisionError):
        if MIN_FRAME_SHIFT <= (seconds := float(above) / float(below or 1)) <= MAX_FRAME_SHIFT:
            return seconds
    raise _refusal(
        f"seconds from {MIN_FRAME_SHIFT} to {MAX_FRAME_SHIFT}, such as 0.08 for 12.5 Hz or 1/75 for 75 Hz", text
    )


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise _refusal("true or false", text)
    return text.lower() in ("true", "1")


def normalization(text: str) -> Normalization:
    """The value of --normalize."""
    if text.lower() in DOTLESS_I_LANGUAGES:
        return text.lower()
    with suppress(argparse.ArgumentTypeError):
        return boolean(text)
    raise _refusal("true, false, or tr or az for the lower case of Turkish and Azerbaijani", text)


def one_of(*names: str) -> Callable[[str], str]:
    """A parser that takes one of these names, in any letter case."""

    def parse(text: str) -> str:
        for name in names:
            if name.lower() == text.lower():
                return name
        raise _refusal(f"one of {', '.join(names)}", text)

    return parse


def layers(text: str) -> Layers:
    """The value of --layer. Whether the encoder has those layers is checked when it is opened."""
    if re.fullmatch(r"\s*[-+]?\d{1,9}\s*", text):
        return int(text)
    if re.fullmatch(r"\d{1,9}(\+\d{1,9})+", text) and list(numbers := layers_of(text)) == sorted(set(numbers)):
        return "+".join(map(str, numbers))
    raise _refusal("a layer's number, or several in rising order, as in 5+9", text)


def layers_of(value: Layers) -> tuple[int, ...]:
    return tuple(map(int, str(value).split("+")))


def is_neural_lm(lm: Path) -> bool:
    """Whether this is a model's folder or a name on the hub, such as distilbert/distilgpt2, rather than a file."""
    if lm.exists():
        return lm.is_dir()
    looks_like_a_file = lm.suffix.lower() in (".arpa", ".carpa", ".gz", ".lm") or lm.parent.is_dir()
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(lm)) is not None and not looks_like_a_file


def device_name(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise _refusal("auto, cpu, cuda or cuda:N", text)
    return text


def is_pattern(path: str) -> bool:
    """Whether a path has a glob's wildcards or braces, with which it may stand for a dataset's shards."""
    return any(mark in path for mark in "*?[{")
