"""Errors, warnings and messages. A script prints them; a library call prints nothing."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_in_script = False


class EspressoError(Exception):
    """A failure that the user can fix. It says what is wrong and where and, on the next line, what to do."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem}\n{remedy}".rstrip())


class EspressoWarning(UserWarning):
    """The category of the warnings that library calls give."""


@contextmanager
def reading(what: object, remedy: str = "Check that the file is whole.") -> Iterator[None]:
    """Turn a library's failure to read `what` into our own error. Damage can surface as nearly any exception."""
    try:
        yield
    except EspressoError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split("[extra info]")[0].split())[:400]  # lhotse appends the whole cut there.
        raise EspressoError(f"cannot read {what}: {cause or type(error).__name__}", remedy) from None


@contextmanager
def as_script() -> Iterator[None]:
    """Print warnings and messages for the length of the block."""
    global _in_script
    before, _in_script = _in_script, True
    try:
        yield
    finally:
        _in_script = before


def in_script() -> bool:
    return _in_script


def say(level: str, message: object) -> None:
    """Print `level: message` on stderr, with the later lines indented under the first."""
    print(f"{level}: {message}".replace("\n", "\n" + " " * (len(level) + 2)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Print a `warning:` line in a script, and give an `EspressoWarning` anywhere else."""
    if _in_script:
        say("warning", message)
    else:
        warnings.warn(message, EspressoWarning, stacklevel=2)


def inform(message: str) -> None:
    """Print a line on stdout in a script, and nothing anywhere else."""
    if _in_script:
        print(message, flush=True)


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
