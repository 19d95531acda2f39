"""Finding Kaldi's programs and naming files to them.

Scripts run in the step's own folder and get outside files by redirection or as whole arguments. No path stands in a
specifier's inner pipe, where Kaldi would split it at spaces and could miss a failure.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError

# Kaldi's programs differ in their defaults for these, and graph and alignments must agree.
TRANSITION_SCALE = "--transition-scale=1.0"
SELF_LOOP_SCALE = "--self-loop-scale=0.1"


def require_kaldi() -> None:
    programs = ("copy-matrix", "compute-mfcc-feats", "gmm-est", "fstcompile", "arpa2fst", "lattice-best-path")
    if missing := [program for program in programs if not shutil.which(program)]:
        raise EspressoError(
            f"this step needs Kaldi, and {missing[0]} is not on the path.",
            "Source path.sh, run `espresso-ext setup`, or set KALDI_ROOT. Stages 1 and 3 to 5 run without Kaldi.",
        )


def quote(path: Path) -> str:
    return shlex.quote(str(path.absolute()))


def each_job(stem: str, num_jobs: int) -> str:
    return " ".join(f"{stem}.{job}" for job in range(1, num_jobs + 1))


def model_info(model: Path, program: str = "am-info") -> dict[str, int]:
    """The counts of any model's `pdfs` and so on. gmm-info also counts `gaussians`."""
    done = subprocess.run([program, model.absolute()], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise EspressoError(f"Kaldi cannot read {model} as a model.", "Restore it, or run stage 2 again.")
    return {name: int(count) for name, count in re.findall(r"number of (\S+) (\d+)", done.stdout)}
