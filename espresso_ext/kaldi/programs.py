"""Finding Kaldi's programs and naming files to them.

A step's script runs in the step's own folder. It passes other files to Kaldi by redirection or as whole arguments.
It never puts a path in a piped specifier such as `ark:gunzip -c lat.gz |`, because Kaldi would split the path at
spaces, and could miss the command's failure.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.home import ROOT, cache_dir

# Kaldi's programs have different defaults for these scales, and the graph and the alignments must use the same.
TRANSITION_SCALE = "--transition-scale=1.0"
SELF_LOOP_SCALE = "--self-loop-scale=0.1"


def require_kaldi() -> None:
    programs = ("copy-matrix", "compute-mfcc-feats", "gmm-est", "fstcompile", "arpa2fst", "lattice-best-path")
    if missing := [program for program in programs if not shutil.which(program)]:
        raise EspressoError(
            f"this step needs Kaldi, and {missing[0]} is not on the path.",
            "Source path.sh, run `espresso-ext setup`, or set KALDI_ROOT. Stages 1 and 3 to 5 run without Kaldi.",
        )


@contextmanager
def kaldi_on_path() -> Iterator[None]:
    """Put Kaldi's programs on the path for a while. If they are nowhere, install them alone, without fairseq."""
    # On demand, path.sh only sets variables. It knows KALDI_ROOT, local/site.sh and a pip install's environment.
    script = 'ESPRESSO_ON_DEMAND=true; . "$1" >&2; printf %s "$PATH"'
    sourced = subprocess.run(["bash", "-c", script, "bash", ROOT / "path.sh"], capture_output=True, text=True).stdout
    before, alone = os.environ.get("PATH", os.defpath), cache_dir() / "kaldi"
    folders = [before, sourced, ROOT / "local/env/bin", Path(sys.executable).parent]
    path = os.pathsep.join(map(str, folders))
    if not shutil.which("make-h-transducer", path=path) and os.environ.get("ESPRESSO_NO_INSTALL") != "true":
        settings = {"ESPRESSO_ENV": str(alone), "ESPRESSO_PYTHON": sys.executable, "ESPRESSO_ON_DEMAND": "false"}
        subprocess.run([ROOT / "local/install.sh"], env=os.environ | settings | {"PATH": path}, stdout=2, check=False)
    os.environ["PATH"] = os.pathsep.join([path, str(alone / "bin")])
    try:
        yield
    finally:
        os.environ["PATH"] = before


def check_path(path: Path) -> None:
    """Refuse a path that Kaldi's programs cannot open."""
    if "|" in str(path.absolute()):
        raise EspressoError(
            f"{path.absolute()} has a | in its name, which Kaldi takes for a pipe.", "Use a folder whose path has no |."
        )


def quote(path: Path) -> str:
    """The absolute path, as one argument of a Kaldi program in a shell script."""
    check_path(path)
    return shlex.quote(str(path.absolute()))


def each_job(stem: str, num_jobs: int) -> str:
    """The names of all the jobs' files, as in `stem.1 stem.2`."""
    return " ".join(f"{stem}.{job}" for job in range(1, num_jobs + 1))


def model_info(model: Path, program: str = "am-info") -> dict[str, int]:
    """The counts that Kaldi reports for a model, such as `pdfs`. With gmm-info, they include `gaussians`."""
    return _read_counts(program, model, "model", r"number of (\S+) (\d+)")


def tree_info(tree: Path) -> dict[str, int]:
    """The tree's `num-pdfs`, `context-width` and `central-position`."""
    return _read_counts("tree-info", tree, "tree", r"(\S+) (\d+)")


def _read_counts(program: str, file: Path, kind: str, pattern: str) -> dict[str, int]:
    check_path(file)
    done = subprocess.run([program, file.absolute()], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise EspressoError(f"Kaldi cannot read {file} as a {kind}.", "Restore it, or run stage 2 again.")
    return {name: int(count) for name, count in re.findall(pattern, done.stdout)}
