# shellcheck shell=bash
# The job launcher, with the contract of Kaldi's $cmd. utils/run.py runs the jobs on this machine.
export cmd=run.py
