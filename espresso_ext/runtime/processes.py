"""Ending the processes that we started."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_GRACE_SECONDS = 5


def descendants() -> list[Any]:
    import psutil

    return psutil.Process().children(recursive=True)


def stop(processes: Iterable[Any]) -> None:
    """Ask them to end, and kill those that have not in a few seconds."""
    import psutil

    def is_running(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    alive = list(processes)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                end(process)
        due = time.monotonic() + _GRACE_SECONDS
        while (alive := list(filter(is_running, alive))) and time.monotonic() < due:
            time.sleep(0.02)


def exit_status(returncode: int) -> int:
    """As a shell gives it, for a program that a signal ended too."""
    return returncode if returncode >= 0 else 128 - returncode
