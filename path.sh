# shellcheck shell=bash
# Source this file to put the project's Python, Kaldi and utils/ on the path.
# It builds the environment on first use, unless ESPRESSO_NO_INSTALL=true.
# local/site.example.sh lists the settings for this machine.

ESPRESSO_ROOT=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" >/dev/null && pwd)
# shellcheck source=local/site.example.sh
if [ -f "$ESPRESSO_ROOT/local/site.sh" ]; then . "$ESPRESSO_ROOT/local/site.sh"; fi
export ESPRESSO_ROOT ESPRESSO_PYTHON ESPRESSO_CONDA ESPRESSO_CUDA ESPRESSO_ON_DEMAND KALDI_ROOT

if [ "${ESPRESSO_ON_DEMAND:-}" = true ]; then
  # The package is installed in ESPRESSO_PYTHON, which runs the steps.
  # Kaldi, and a second Python with fairseq, are installed when a stage first needs them.
  export ESPRESSO_ENV="${ESPRESSO_ENV:-${XDG_CACHE_HOME:-$HOME/.cache}/espresso-ext/env}"
  ESPRESSO_FAIRSEQ_PYTHON=$ESPRESSO_ENV/.built/for-$(cksum <<<"$ESPRESSO_ROOT" | cut -d' ' -f1)/python3
  export ESPRESSO_FAIRSEQ_PYTHON
else
  export ESPRESSO_ENV="${ESPRESSO_ENV:-$ESPRESSO_ROOT/local/env}"
  if [ "${ESPRESSO_NO_INSTALL:-}" != true ]; then "$ESPRESSO_ROOT/local/install.sh" || return; fi
fi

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
export PATH="$ESPRESSO_ROOT/utils:$PATH" PYTHONUTF8=1
if [ -d "$ESPRESSO_ROOT/espresso_ext" ]; then export PYTHONPATH="$ESPRESSO_ROOT${PYTHONPATH:+:$PYTHONPATH}"; fi
