"""Running a script inside the tests' own process, which spares the start of Python and of its libraries."""

import argparse
import io
import runpy
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple
from unittest.mock import patch

from support import ROOT


class Outcome(NamedTuple):
    status: int
    printed: str


def attempt_here(script, *arguments):
    """The script's exit status, and all that it printed. An exception other than SystemExit fails the test."""
    printed, status = io.StringIO(), 0
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    with patch.object(sys, "argv", [script, *map(str, arguments)]), redirect_stdout(printed), redirect_stderr(printed):
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        except SystemExit as exit:
            status = exit.code or 0
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Outcome(status, printed.getvalue())


def run_here(script, *arguments):
    status, printed = attempt_here(script, *arguments)
    assert status == 0, printed
    return printed


def refusal_here(script, *arguments):
    status, printed = attempt_here(script, *arguments)
    assert status != 0 and printed.count("error: ") == 1, printed
    return printed


def check_arguments(script, arguments):
    """Have a script parse these arguments, and do nothing else. It exits if it refuses them."""

    class Parsed(Exception):
        pass

    def parse_and_stop(parser, words=None, parse=argparse.ArgumentParser.parse_args):
        parse(parser, words)
        raise Parsed

    only_parsing = patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop)
    with patch.object(sys, "argv", [str(ROOT / script), *arguments]), only_parsing, suppress(Parsed):
        runpy.run_path(sys.argv[0])["main"]()


def contents(folder):
    """The bytes of every file below a folder, by its relative path."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
