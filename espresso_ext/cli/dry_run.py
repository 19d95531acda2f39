"""Print the commands that one call in a run.sh stands for, and run none of them."""

import os
import signal
import sys
from pathlib import Path

from espresso_ext.cli.sets import for_each_set
from espresso_ext.recipe.commands import print_command, run_commands
from espresso_ext.recipe.pipelines import SCRIPTS
from espresso_ext.runtime.home import ROOT

if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly under `| head`.
    os.dup2(3, sys.stdout.fileno())  # utils/experiment.sh keeps the recipe's own output there.
    script, *arguments = sys.argv[1:]
    if Path(script).name in SCRIPTS and Path(script).parent.samefile(ROOT / "steps"):
        run_commands([[script, "--dry-run", *arguments]], dry_run=False)
    else:
        for each in for_each_set(arguments):
            print_command([script, *each])
