# shellcheck shell=bash
# The job launcher, with the contract of Kaldi's $cmd. run.py runs the jobs on this machine.
export cmd=run.py

# On a Slurm cluster, where the steps that can use a GPU take $gpu_cmd:
# export cmd="slurm.py --mem 4G" gpu_cmd="slurm.py --mem 16G --num-threads 4 --gpu 1"
