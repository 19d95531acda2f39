#!/usr/bin/env bash
# Lint, types and all the tests. Builds the environment if need be. With arguments, runs only pytest, with those.
set -euo pipefail
cd -- "$(dirname -- "$0")/.."
. ./path.sh
unset PYTHONDONTWRITEBYTECODE # The tests start Python a thousand times, and conda-forge leaves much of it uncompiled.
local/install.sh test

if [ $# -eq 0 ]; then
  ruff check .
  ruff format --check --quiet .
  shellcheck --external-sources path.sh .ci/run {local,tests,utils}/*.sh egs/*/*.sh
  lint-imports --no-logo
  mypy espresso_ext steps/*.py utils benchmarks local/*.py
  for folder in steps/compat egs/*/local; do mypy "$folder"; done  # These have scripts of the same name.
  export OMP_WAIT_POLICY=passive # Threads that spin would take the other process's core.
  set -- --numprocesses 2 --dist loadgroup --no-loadscope-reorder
fi
python3 -m pytest "$@"
