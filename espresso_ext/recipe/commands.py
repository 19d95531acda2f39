"""Running or printing the scripts of steps/ and utils/ from Python."""

import runpy
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from espresso_ext.runtime.home import ROOT

Command = list[object]
"""A script's path, relative to the project's root, and its arguments."""


def run_commands(commands: Iterable[Command], dry_run: bool) -> None:
    """Run each script in this process, which saves starting Python again. The first that fails ends the process."""
    for script, *arguments in commands:
        words = [
            str(ROOT / str(script)),
            *(f"{each:g}" if isinstance(each, float) else str(each) for each in arguments),
        ]
        if dry_run:
            print_command(words)
        else:
            load_script(script)["main"](words[1:])


def load_script(script: object) -> dict[str, Any]:
    """The functions of one of our scripts."""
    return runpy.run_path(str(ROOT / str(script)))


def print_command(words: list[str]) -> None:
    """Print a command as it can be typed from the working directory."""
    line = shlex.join([words[0].removeprefix(f"{Path.cwd()}/"), *words[1:]])
    sys.stdout.write(f"{line}\n")  # In one write, because the commands of a pipe are printed at the same time.
