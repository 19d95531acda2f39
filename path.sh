# shellcheck shell=bash
# Source this file to put the project's Python, Kaldi and utils/ on the path.
# It builds the environment on first use. Settings for this machine: local/site.example.sh.

ESPRESSO_ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" >/dev/null && pwd)
# shellcheck source=local/site.example.sh
if [ -f "$ESPRESSO_ROOT/local/site.sh" ]; then . "$ESPRESSO_ROOT/local/site.sh"; fi
export ESPRESSO_ROOT ESPRESSO_PYTHON ESPRESSO_CONDA KALDI_ROOT
export ESPRESSO_ENV="${ESPRESSO_ENV:-$ESPRESSO_ROOT/local/env}"

"$ESPRESSO_ROOT/local/install.sh" || return

PATH=$ESPRESSO_ENV/bin:$PATH
if [ -n "${KALDI_ROOT:-}" ]; then
  PATH=$(find -L "$KALDI_ROOT/bin" "$KALDI_ROOT/src" "$KALDI_ROOT/tools/openfst/bin" \
    -maxdepth 1 -type d -name '*bin' 2>/dev/null | tr '\n' : || true)$PATH
fi
if [ -n "${ESPRESSO_PYTHON:-}" ]; then
  PATH=$(dirname -- "$ESPRESSO_PYTHON"):$PATH
else
  export PYTHONNOUSERSITE=1
fi
export PATH="$ESPRESSO_ROOT/utils:$PATH" PYTHONPATH="$ESPRESSO_ROOT${PYTHONPATH:+:$PYTHONPATH}" PYTHONUTF8=1
