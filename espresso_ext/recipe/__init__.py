"""What the recipes share. cli/plan.py calls it for a run.sh.

Read in this order: options.py parses the variables at the top of a run.sh. defaults.py, choices.py and sizes.py fill
in those that are empty, folders.py names the folders, and training.py and variables.py make what `plan` sets.
guards.py and last_run.py check the work dir first, and latest.py links the results last. pipelines.py and commands.py
are for the steps that only call other steps, sweep.py runs a sweep, and disk.py estimates the space.
"""
