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
    """Send the processes SIGTERM, and kill those that are still running a few seconds later."""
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
    """The exit status as a shell reports it: 128 plus the signal's number if a signal ended the program."""
    return returncode if returncode >= 0 else 128 - returncode
