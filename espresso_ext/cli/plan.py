"""The Python side of utils/experiment.sh. It prints bash's assignments of a recipe's variables.

usage: plan.py check|plan|names|disk <run.sh>

Its input is each variable as name=value, then --, then those of the command line again. A NUL ends each of them.

A dry run builds no environment, so all that a dry run imports from here must need only the standard library.
"""

import os
import shlex
import sys
from contextlib import suppress

from espresso_ext.cli.parser import runs_here
from espresso_ext.compute.gpus import WARNED, check_device
from espresso_ext.recipe import guards, variables
from espresso_ext.recipe.choices import token_choices
from espresso_ext.recipe.commands import load_script
from espresso_ext.recipe.disk import estimate_disk
from espresso_ext.recipe.folders import Experiment
from espresso_ext.recipe.options import OptionError, RecipeOptions
from espresso_ext.recipe.sizes import choose_sizes
from espresso_ext.recipe.training import training_flags
from espresso_ext.runtime.errors import say
from espresso_ext.runtime.script import run


def main() -> None:
    action, script = sys.argv[1:]
    words = os.fsdecode(sys.stdin.buffer.read()).split("\0")[:-1]
    end = words.index("--")
    values, given = ([word.partition("=")[::2] for word in part] for part in (words[:end], words[end + 1 :]))
    try:
        print(_answer(action, RecipeOptions.parse(script, dict(values), given), dict(values)))
    except OptionError as error:
        say("error", f"{error}\nSee {script} --help.")
        sys.exit(2)


def _answer(action: str, options: RecipeOptions, values: dict[str, str]) -> str:
    choices = token_choices(options)
    experiment = Experiment(options, choices[0], choose_sizes(options, options.work_dir / "data/train"))
    if action == "disk":
        line = estimate_disk(experiment, float(values["eval_hours"]), float(values["download_gigabytes"]))
        return f"echo {shlex.quote(line)}"
    if action == "check":
        options.check()
        guards.check_folder_names(experiment)
        training_flags(experiment)
        if options.import_options:
            with suppress(ModuleNotFoundError):  # A dry run may have no environment yet.
                load_script("utils/import_data.py")["make_parser"]().parse_args(
                    [*options.import_options, "corpus", "data"]
                )
        is_local = runs_here(variables.gpu_launcher(options))
        if not options.dry_run:
            if options.runs(3, 4, 5, 6, 7):
                check_device(options.device, remote=not is_local)
            guards.announce_option_changes(options)
        # This was the one warning about an unused GPU, so the steps are told not to repeat it.
        return _assignments(variables.first_variables(experiment)) + f"\nexport {WARNED}=1" * is_local
    if action == "plan" and not options.dry_run:
        guards.check_earlier_stages(experiment)
        guards.check_late_options(experiment)
        if options.stop_stage >= 2:
            from espresso_ext.data.held_out.recordings import check_sets  # A dry run has only the standard library.

            check_sets(experiment.data, experiment.eval_sets)
        variables.install_on_demand(experiment)
    return _assignments(variables.planned_variables(experiment, choices))


def _assignments(named: variables.Variables) -> str:
    return "\n".join(f"{name}={_in_bash(value)}" for name, value in named.items())


def _in_bash(value: object) -> str:
    if isinstance(value, dict):
        return f"({' '.join(f'[{key}]={_in_bash(each)}' for key, each in value.items())})"
    if isinstance(value, list):
        return f"({' '.join(map(_in_bash, value))})"
    if isinstance(value, bool):
        return str(value).lower()
    return shlex.quote("" if value is None else f"{value:g}" if isinstance(value, float) else str(value))


if __name__ == "__main__":
    run(main)
