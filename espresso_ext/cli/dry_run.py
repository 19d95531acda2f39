"""Print the commands that one call in a run.sh stands for, and run none of them."""

import os
import signal
import sys
from pathlib import Path

from espresso_ext.cli.sets import for_each_set
from espresso_ext.recipe.commands import load_script, print_command
from espresso_ext.recipe.pipelines import SCRIPTS
from espresso_ext.runtime.home import ROOT
from espresso_ext.runtime.script import run


def main() -> None:
    script, *arguments = sys.argv[1:]
    for each in for_each_set(arguments):
        if Path(script).name in SCRIPTS and Path(script).parent.samefile(ROOT / "steps"):
            load_script(script)["main"](["--dry-run", *each])
        else:
            print_command([script, *each])


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly under `| head`.
    os.dup2(3, sys.stdout.fileno())  # utils/experiment.sh keeps the recipe's own output there.
    run(main)
