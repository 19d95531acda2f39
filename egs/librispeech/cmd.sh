# shellcheck shell=bash
# The job launchers, with the contract of Kaldi's $cmd. run.py runs the jobs on this machine.
cmd=run.py
gpu_cmd= # For the steps that can use a GPU. If it is empty, they take $cmd.

# On a Slurm cluster:
# cmd="slurm.py --mem 4G" gpu_cmd="slurm.py --mem 16G --gpu 1"
