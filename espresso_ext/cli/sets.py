"""`--sets dev,test` runs a step once for each set, with its name in place of {set} in the other arguments."""

import argparse
import inspect
import sys
from collections.abc import Callable

from espresso_ext.runtime import script
from espresso_ext.runtime.errors import EspressoError

SETS_HELP = "run once for each of these names, such as dev,test, with the name in place of {set} in the arguments"


def for_each_set(arguments: list[str]) -> list[list[str]]:
    """The arguments of each run. Without --sets, there is one run with the arguments as they are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--sets", nargs="?")
    found, others = parser.parse_known_args(arguments)
    if found.sets is None:
        return [arguments]
    if not any("{set}" in word for word in others):
        raise EspressoError("--sets needs {set} in the arguments that differ from set to set.")
    return [[word.replace("{set}", name) for word in others] for name in found.sets.split(",") if name]


def run(main: Callable[..., object]) -> None:
    """Run a script's main function. A fault that the user can mend ends it with a message and an exit status.

    A `main(argv)` is called once for each of --sets. A `main()` reads the command line itself, and is called once.
    """

    def run_each_set() -> None:
        for arguments in for_each_set(sys.argv[1:]):
            main(arguments)

    script.run(run_each_set if inspect.signature(main).parameters else main)
