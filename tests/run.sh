#!/usr/bin/env bash
# usage: tests/run.sh             lint, types and the quick tests, which include a real recipe from end to end
#        tests/run.sh --full      the same with the long tests too: faults, Slurm, installing and the large recipes
#        tests/run.sh <args>...   only pytest, with these arguments
# It builds the environment if need be.
set -euo pipefail
cd -- "$(dirname -- "$0")/.."
. ./path.sh
unset PYTHONDONTWRITEBYTECODE # The tests start Python a thousand times, and conda-forge leaves much of it uncompiled.
local/install.sh test

if [ $# -eq 0 ] || [ "$*" = --full ]; then
  ruff check .
  ruff format --check --quiet .
  shellcheck path.sh .ci/run {local,tests,tests/prompts,utils}/*.sh egs/*/*.sh
  lint-imports --no-logo
  mypy espresso_ext {steps,utils,local}/*.py benchmarks
  for folder in steps/compat egs/*/local; do mypy "$folder"/*.py; done # These have scripts of the same name.
  export OMP_WAIT_POLICY=passive                                       # Threads that spin would take the other process's core.
  if [ $# -eq 0 ]; then set -- -m "not full"; else set --; fi
  set -- "$@" --numprocesses 2 --dist loadgroup --no-loadscope-reorder
fi
python3 -m pytest "$@"
