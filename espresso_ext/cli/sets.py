"""`--sets dev,test` runs a step once for each set, with its name in place of {set} in the other arguments."""

import argparse
import sys
from collections.abc import Callable

from espresso_ext.runtime import script

SETS_HELP = "run once for each of these names, such as dev,test, with the name in place of {set} in the arguments"


class SeveralSets(Exception):
    """The parser raises this to have `run` start the script's main function again, once for each set."""


def for_each_set(arguments: list[str]) -> list[list[str]]:
    """The arguments of each run. Without --sets, there is one run with the arguments as they are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--sets", nargs="?")
    found, others = parser.parse_known_args(arguments)
    if found.sets is None:
        return [arguments]
    return [[word.replace("{set}", name) for word in others] for name in found.sets.split(",") if name]


def run(main: Callable[[], object]) -> None:
    """Run a script's main function. A fault that the user can mend ends it with a message and an exit status."""
    try:
        script.run(main)
        return
    except SeveralSets:
        program, *arguments = sys.argv
    for each in for_each_set(arguments):
        sys.argv = [program, *each]
        script.run(main)
