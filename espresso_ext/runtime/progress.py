"""Showing how far a long job has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from espresso_ext.runtime.errors import in_script

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def showing_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Give a function to call with the finished share, from 0 to 1.

    A script shows a bar on a terminal, and elsewhere a line every 30 s. A library call shows nothing.
    """
    if not in_script():
        yield lambda share: None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def show(share: float) -> None:
        nonlocal due
        if not bar.disable:
            bar.update(share - bar.n)
        elif time.monotonic() > due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(f"{label}: {share:.0%} done", file=sys.stderr, flush=True)

    with tqdm(desc=label, total=1, bar_format=layout, disable=None, leave=False, smoothing=0) as bar:
        yield show
