#!/usr/bin/env bash
# Builds the environment, or returns at once if it is up to date. path.sh calls this with the site's settings.
# Usage, after `. ./path.sh`: local/install.sh [test|benchmark]    (adds that extra of pyproject.toml)
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
env=${ESPRESSO_ENV:-$root/local/env}
extra=${1:-}

fail() { printf 'error: %s\n       %s\n' "$1" "$2" >&2; exit 1; }

if [ -n "${KALDI_ROOT:-}" ] && [ ! -x "$KALDI_ROOT/src/bin/copy-matrix" ] && [ ! -x "$KALDI_ROOT/bin/copy-matrix" ]; then
  fail "KALDI_ROOT is $KALDI_ROOT, but there is no copy-matrix in its src/bin or bin." \
    "Compile Kaldi there, or correct or unset KALDI_ROOT (local/site.sh)."
fi
if [ -n "${ESPRESSO_PYTHON:-}" ] && [ ! -x "$(dirname -- "$ESPRESSO_PYTHON")/python3" ]; then
  fail "ESPRESSO_PYTHON is $ESPRESSO_PYTHON, but its folder has no python3." \
    "Give the full path of an environment's bin/python3 (local/site.sh)."
fi

conda=${ESPRESSO_CONDA:-true}
if [ "$(uname -sm)" != "Linux x86_64" ]; then conda=false; fi
packages=()
if [ "$conda" = true ]; then
  if [ -z "${KALDI_ROOT:-}" ]; then packages+=("kaldi ==5.5.1172 cpu*"); fi
  if [ -z "${ESPRESSO_PYTHON:-}" ]; then packages+=("python 3.10.*" pip "fairseq 0.12.3.*" "pytorch 2.10.* cpu*"); fi
fi

# Each part leaves a note of what it was built from, and only once it is whole, so a rerun resumes.
base="$env ${packages[*]:-venv} ${ESPRESSO_PYTHON:+no Python}"
libraries="$base $root $(cat "$root/pyproject.toml" "$root/local/constraints.txt" | cksum)"
has() { [ "$(cat "$env/.built/$1" 2>/dev/null)" = "$2" ]; }
note() { mkdir -p "$env/.built" && echo "$2" >"$env/.built/$1"; }
has_libraries() { [ -n "${ESPRESSO_PYTHON:-}" ] || has "pip$extra" "$libraries"; }
if has base "$base" && has_libraries; then exit 0; fi

if [ ! -d "$env/.built" ] && [ -n "$(ls -A "$env" 2>/dev/null)" ]; then
  fail "$env holds files that this script did not put there." \
    "Set ESPRESSO_ENV to a new folder, or use an environment of your own through ESPRESSO_PYTHON."
fi
mkdir -p "$env/.built"
exec 9>"$env/.built/lock"
python3 -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)' || fail "python3 does not run." "Install Python 3.10 or later."
log=$env/.built/install.log
quietly() {
  "$@" >>"$log" 2>&1 && return
  tail -n 15 "$log" >&2
  fail "the install stopped; the whole log is $log." \
    "Run the same command again to resume. To use your own Kaldi or Python, see local/site.example.sh."
}

if ! has base "$base"; then
  rm -f "$env/.built/base" "$env"/.built/pip*
  if [ "$conda" != true ] && [ -z "${KALDI_ROOT:-}" ]; then
    echo "warning: this machine gets no Kaldi or fairseq: they come from conda-forge, for x86-64 Linux only." >&2
    echo "         Stages 0, 1 and 3 to 5 run without them. To use your own, see local/site.example.sh." >&2
  fi
  if [ ${#packages[@]} -gt 0 ]; then
    echo "Installing from conda-forge into $env: ${packages[*]}" >&2
    # Without pip, which Debian's python3 lacks until python3-venv is installed, this says so in the log.
    quietly python3 -m venv --clear "$env/.built/bootstrap"
    quietly "$env/.built/bootstrap/bin/python3" -m pip install 'py-rattler==0.30.*'
    quietly "$env/.built/bootstrap/bin/python3" "$root/local/conda_install.py" "$env" "${packages[@]}"
    rm -rf "$env/.built/bootstrap"
  elif [ -z "${ESPRESSO_PYTHON:-}" ]; then
    quietly python3 -m venv "$env"
  fi
  note base "$base"
fi

if ! has_libraries; then
  echo "Installing Python libraries from PyPI into $env" >&2
  PYTHONNOUSERSITE=1 quietly "$env/bin/python3" -m pip install --constraint "$root/local/constraints.txt" \
    --editable "$root${extra:+[$extra]}"
  note "pip$extra" "$libraries"
fi
