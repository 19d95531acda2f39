"""Stopping the jobs that a killed run left behind before the next run starts, whichever launcher ran them.

A run writes a token of its own to a file. Each job holds a shared lock on that file, and ends if the token changes.
"""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

from espresso_ext.runtime.processes import descendants, exit_status, stop

_POLL_SECONDS = 0.3


def take(file: Path) -> None:
    """Write a new token, and wait until the jobs of earlier runs have ended."""
    with file.open("w") as opened:
        print(os.urandom(8).hex(), end="", file=opened, flush=True)
        fcntl.flock(opened, fcntl.LOCK_EX)


def guard(file: Path, token: str, command: list[str]) -> int:
    """Run a job and return its status. Stop it if the file no longer holds `token`."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with file.open("rb") as opened:
        fcntl.flock(opened, fcntl.LOCK_SH)
        job = None
        try:
            while os.pread(opened.fileno(), 64, 0) == token.encode():
                job = job or subprocess.Popen(command)
                try:
                    return exit_status(job.wait(_POLL_SECONDS))
                except subprocess.TimeoutExpired:
                    continue
            print("error: a later run has taken over this job's folder.", file=sys.stderr)
        except KeyboardInterrupt:
            pass
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        stop(descendants())
        return 130


if __name__ == "__main__":
    sys.exit(guard(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
