#!/usr/bin/env bash
# Lint, types and all the tests. Builds the environment if need be. With arguments, runs only pytest, with those.
set -euo pipefail
cd -- "$(dirname -- "$0")/.."
. ./path.sh
local/install.sh test

if [ $# -eq 0 ]; then
  ruff check .
  ruff format --check --quiet .
  shellcheck --external-sources path.sh .ci/run {local,tests,utils}/*.sh egs/*/*.sh
  mypy espresso_ext steps/*.py utils benchmarks local/*.py
  for folder in steps/compat egs/*/local; do mypy "$folder"; done  # These have scripts of the same name.
fi
python3 -m pytest "$@"
