"""Running a script, so that it ends with a message and an exit status instead of a traceback."""

import atexit
import gc
import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack

from espresso_ext.runtime.errors import EspressoError, as_script, say
from espresso_ext.runtime.extras import EXTRAS, missing_extra

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(main: Callable[[], object]) -> None:
    """Run a script's main function. A failure that the user can fix ends in a message."""
    atexit.register(gc.freeze)  # Python then ends without searching torch's many objects for garbage.
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _interrupt)
    try:
        with as_script(), ExitStack() as ending:
            ending.callback(sys.stdout.flush)
            main()
    except (EspressoError, OSError) as error:
        if isinstance(error, BrokenPipeError) and (closed := _closed_outputs()):
            for descriptor in closed:  # Python flushes them once more as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            sys.exit(128 + signal.SIGPIPE)
        report(error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        report(missing_extra(error.name))
        sys.exit(1)
    except KeyboardInterrupt:
        say("error", "interrupted. Run the same command again to resume.")
        sys.exit(130)


def _closed_outputs() -> list[int]:
    """Those of stdout and stderr whose reader has gone, as `head` does."""
    poll = select.poll()
    for descriptor in (1, 2):
        poll.register(descriptor, select.POLLERR | select.POLLHUP)
    return [descriptor for descriptor, _ in poll.poll(0)]


def _interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt only once. The parent sends Ctrl-C a second time, which must not stop the clean-up."""
    for number in _STOPS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def report(error: BaseException) -> bool:
    """Print the error if the user can fix it, and return whether it was printed."""
    if isinstance(error, EspressoError):
        say("error", error)
    elif isinstance(error, BrokenPipeError):
        say("error", "broken pipe: a program stopped before the end of its input.\nIts own message has the cause.")
    elif isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        say("error", f"{where}{error.strerror or error}.\nCheck the path, its permissions and the free disk space.")
    return isinstance(error, EspressoError | OSError)
