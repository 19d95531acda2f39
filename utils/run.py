#!/usr/bin/env python3
"""Run jobs on this machine, with the same command line as Kaldi's run.pl.

usage: run.py [options] [JOB=1:N] <log> <command>...

JOB, or any other name, is replaced by each job's number in the log's name and in the command, which bash runs
with pipefail. The jobs that run at once share the cores, through OMP_NUM_THREADS.

options:
  --max-jobs-run N, -tc N       how many jobs run at once (default: as many as the cores allow)
  --num-threads N               threads for each job (default: its share of the cores)
  --gpu N                       give each job N of the visible GPUs to itself, if there are any
  --pick all|failed|incomplete  which jobs to run, judged by their logs (default: all)
Options for a queue, such as --mem, --time and --config, are accepted and ignored.
"""

import sys

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.runtime import launcher


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(__doc__)
    else:
        launcher.launch(launcher.parse(sys.argv[1:]))


if __name__ == "__main__":
    cli.run(main)
