"""The Python side of utils/experiment.sh. It prints bash's assignments of a recipe's variables.

usage: plan.py check|plan|disk|latest <run.sh>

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
from espresso_ext.recipe.last_run import announce_option_changes, remember_options
from espresso_ext.recipe.options import OptionError, RecipeOptions
from espresso_ext.runtime.errors import say
from espresso_ext.runtime.script import run


def main() -> None:
    action, script = sys.argv[1:]
    words = os.fsdecode(sys.stdin.buffer.read()).split("\0")[:-1]
    end = words.index("--")
    values, given = ([word.partition("=")[::2] for word in part] for part in (words[:end], words[end + 1 :]))
    try:
        print(answer(action, RecipeOptions.parse(script, dict(values), given), dict(values)))
    except OptionError as error:
        say("error", f"{error}\nSee {script} --help.")
        sys.exit(2)


def answer(action: str, options: RecipeOptions, values: dict[str, str]) -> str:
    """The bash code that the recipe is to run."""
    if action == "check":
        options.check()
    choices = token_choices(options)
    experiment = Experiment.of(options, choices[0])
    if action == "disk":
        line = estimate_disk(experiment, float(values["eval_hours"]), float(values["download_gigabytes"]))
        return f"echo {shlex.quote(line)}"
    if action == "latest":
        from espresso_ext.recipe.latest import link_latest

        link_latest(variables.chosen_experiment(experiment, choices))
        return ""
    if action == "plan" and not options.dry_run:
        remember_options(options)
        guards.check_earlier_stages(experiment)
        guards.check_late_options(experiment)
        if options.stop_stage >= 2:
            guards.check_eval_sets(experiment)
        variables.install_on_demand(experiment)
    planned = variables.planned_variables(experiment, choices)
    if action == "check":
        first = variables.first_variables(experiment)
        guards.check_own_variables(first | planned, values)
        guards.check_objective(experiment, values)
        return _assignments(first) + _check_options(experiment)
    guards.check_own_variables(planned, values)
    return _assignments(planned)


def _check_options(experiment: Experiment) -> str:
    options = experiment.options
    guards.check_folder_names(experiment)
    if options.import_options:
        with suppress(ModuleNotFoundError):  # A dry run may have no environment yet.
            load_script("utils/import_data.py")["make_parser"]().parse_args([*options.import_options, "corpus", "data"])
    is_local = runs_here(variables.gpu_launcher(options))
    if not options.dry_run:
        if options.runs(3, 4, 5, 6, 7):
            check_device(options.device, remote=not is_local)
        announce_option_changes(options)
    # This was the one warning about an unused GPU, so the steps are told not to repeat it.
    return f"\nexport {WARNED}=1" if is_local else ""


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
