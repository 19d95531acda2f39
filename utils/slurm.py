#!/usr/bin/env python3
"""Run jobs on a Slurm cluster, with the same command line as run.py and Kaldi's slurm.pl.

usage: slurm.py [options] [JOB=1:N] <log> <command>...

The jobs are one array, which Ctrl-C cancels. Every node must see the same files.

options:
  --mem SIZE                    memory for each job, such as 4G
  --num-threads N               cores for each job (default: 1, or 8 for each GPU)
  --gpu N                       GPUs for each job
  --time LIMIT, --partition P   as for sbatch
  --max-jobs-run N, -tc N       how many jobs run at once (default: all)
  --retries N                   how often to resubmit a job that is pre-empted or loses its node (default: 3)
  --pick all|failed|incomplete  which jobs to run, judged by their logs (default: all)
  --config FILE                 the site's own flags and options, as in Kaldi (default: conf/slurm.conf, if it is there)
"""

import sys

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.runtime import launcher, slurm


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(__doc__)
    else:
        slurm.launch(launcher.parse(sys.argv[1:]))


if __name__ == "__main__":
    cli.run(main)
