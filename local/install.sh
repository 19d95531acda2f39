#!/usr/bin/env bash
# Builds the environment, or returns at once if it is up to date. path.sh calls this with the site's settings.
# Usage, after `. ./path.sh`: local/install.sh [test|benchmark]    (adds that extra of pyproject.toml to `all`)
set -euo pipefail

root=$(CDPATH='' cd -P -- "$(dirname -- "$0")/.." && pwd)
env=${ESPRESSO_ENV:-$root/local/env}
site_packages=$env/lib/python3.10/site-packages
extra=${1:-}
torch='2.10.*' # The compiled parts of conda-forge's fairseq need this version.

fail() { printf 'error: %s\n       %s\n' "$1" "$2" >&2; exit 1; }

if [ -n "${KALDI_ROOT:-}" ] && [ ! -x "$KALDI_ROOT/src/bin/copy-matrix" ] && [ ! -x "$KALDI_ROOT/bin/copy-matrix" ]; then
  fail "KALDI_ROOT is $KALDI_ROOT, but there is no copy-matrix in its src/bin or bin." \
    "Compile Kaldi there, or correct or unset KALDI_ROOT (local/site.sh)."
fi
if [ -n "${ESPRESSO_PYTHON:-}" ] && [ ! -x "$(dirname -- "$ESPRESSO_PYTHON")/python3" ]; then
  fail "ESPRESSO_PYTHON is $ESPRESSO_PYTHON, but its folder has no python3." \
    "Give the full path of an environment's bin/python3 (local/site.sh)."
fi
cuda=${ESPRESSO_CUDA:-auto}
if [[ ! $cuda =~ ^(auto|true|false)$ ]]; then fail "ESPRESSO_CUDA is $cuda." "Set it to auto, true or false."; fi

# On demand, pip has installed our package into another Python, the host. This environment adds Kaldi and fairseq.
host=
if [ "${ESPRESSO_ON_DEMAND:-}" = true ]; then
  host=$ESPRESSO_PYTHON ESPRESSO_PYTHON=
  has_fairseq='import importlib.util as util, sys; sys.exit(not util.find_spec("fairseq"))'
  if command -v copy-matrix >/dev/null && "$host" -c "$has_fairseq"; then exit 0; fi
fi

conda=${ESPRESSO_CONDA:-true}
if [ "$(uname -sm)" != "Linux x86_64" ]; then conda=false; fi
if [ -n "$host" ] && [ "$conda" != true ]; then exit 0; fi
packages=()
if [ "$conda" = true ]; then
  if [ -z "${KALDI_ROOT:-}" ]; then packages+=("kaldi ==5.5.1172 cpu*"); fi
  if [ -z "${ESPRESSO_PYTHON:-}" ]; then packages+=("python 3.10.*" pip "fairseq 0.12.3.*" "pytorch $torch cpu*"); fi
fi

# conda-forge's CUDA build of torch may not solve beside Kaldi, so PyPI's wheel takes the place of its CPU build.
# An environment keeps a CUDA build once it has one, because a cluster's login node may share it and have no driver.
if [ "$conda" != true ] || [ -n "${ESPRESSO_PYTHON:-}" ]; then
  cuda=false
elif [ "$cuda" = auto ]; then
  # That wheel has no kernels for a compute capability below 7.0, such as a GTX 10xx's or a P100's.
  capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || capabilities=
  if [ -e "$env/.built/cuda" ] || grep -Eq '^([7-9]|[1-9][0-9])\.' <<<"$capabilities"; then cuda=true; else cuda=false; fi
fi
if [ "$cuda" = true ]; then packages+=(--without pytorch libtorch); fi

# When a part is complete, a note records what it was built from. So an interrupted run resumes.
base="$env ${packages[*]:-venv} ${ESPRESSO_PYTHON:+no Python}"
if [ -n "$host" ]; then
  listed=$("$host" -c 'from importlib.metadata import requires; print(*requires("espresso-ext"), sep="\n")')
  extra=-requirements libraries="$base $(cat - "$root/local/constraints.txt" <<<"$listed" | cksum)"
else
  libraries="$base $root $(cat "$root/pyproject.toml" "$root/local/constraints.txt" | cksum)"
fi
has() { [ "$(cat "$env/.built/$1" 2>/dev/null)" = "$2" ]; }
note() { mkdir -p "$env/.built" && echo "$2" >"$env/.built/$1"; }
has_libraries() { [ -n "${ESPRESSO_PYTHON:-}" ] || has "pip$extra" "$libraries"; }
if has base "$base" && has_libraries && [[ -z $host || -x $ESPRESSO_FAIRSEQ_PYTHON ]]; then exit 0; fi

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
    "Run the same command again to resume. To use your own Kaldi or Python, see $root/local/site.example.sh."
}

if ! has base "$base"; then
  rm -f "$env/.built/base" "$env"/.built/pip*
  if [ "$cuda" = true ]; then
    note cuda true
  elif [ -e "$env/.built/cuda" ]; then
    if grep -qsx pip "$site_packages"/torch-*.dist-info/INSTALLER; then
      quietly "$env/bin/python3" -m pip uninstall --yes torch
    fi
    rm "$env/.built/cuda"
  fi
  if [ "$conda" != true ] && [ -z "${KALDI_ROOT:-}" ]; then
    echo "warning: this machine gets no Kaldi or fairseq: they come from conda-forge, for x86-64 Linux only." >&2
    echo "         Stages 0, 1 and 3 to 5 run without them. To use your own, see $root/local/site.example.sh." >&2
  fi
  if [ ${#packages[@]} -gt 0 ]; then
    echo "Installing from conda-forge into $env: ${packages[*]}" >&2
    # On Debian this fails until python3-venv is installed, and its message says so.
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
  wanted=(--editable "${root}[all${extra:+,$extra}]")
  if [ -n "$host" ]; then
    grep -v 'extra ==' <<<"${listed//; extra == ?all?/}" >"$env/.built/requirements.txt"
    wanted=(--requirement "$env/.built/requirements.txt")
  fi
  if [ "$cuda" = true ]; then
    echo "This includes torch's CUDA build, a download of 4 GB. Set ESPRESSO_CUDA=false for the CPU build." >&2
    wanted+=("torch==$torch")
    # PyPI's torch would load the system's C++ library, which can be too old for conda-forge's packages.
    # So the environment's Python loads its own as it starts.
    echo 'import ctypes, sys; ctypes.CDLL(sys.prefix + "/lib/libstdc++.so.6")' >"$site_packages/libstdcxx.pth"
  fi
  PYTHONNOUSERSITE=1 quietly "$env/bin/python3" -m pip install --constraint "$root/local/constraints.txt" "${wanted[@]}"
  note "pip$extra" "$libraries"
fi

# A wrapper runs the environment's Python with the host's copy of our package, but none of the host's other libraries.
if [ -n "$host" ]; then
  folder=${ESPRESSO_FAIRSEQ_PYTHON%/*} package=$root/espresso_ext
  if [ ! -d "$package" ]; then package=${root%/*}; fi
  mkdir -p "$folder" && ln -sfn -- "$package" "$folder/espresso_ext"
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q PYTHONNOUSERSITE=1 exec %q "$@"\n' "$folder" "$env/bin/python3" >"$folder/new"
  chmod +x "$folder/new" && mv -- "$folder/new" "$ESPRESSO_FAIRSEQ_PYTHON"
fi
