"""Failures that the user can mend, and warnings about what a step left out."""

import sys
from collections.abc import Iterable


class EspressoError(Exception):
    """Says what is wrong and where and, on the next line, what to do about it."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem}\n{remedy}".rstrip())


def say(level: str, message: object) -> None:
    print(f"{level}: {message}".replace("\n", "\n" + " " * (len(level) + 2)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say("warning", message)


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
