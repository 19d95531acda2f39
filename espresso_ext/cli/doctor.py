"""Say what this machine has for each stage, and how to get what it lacks."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import espresso_ext
from espresso_ext import cli
from espresso_ext.compute.gpus import unused_gpu
from espresso_ext.kaldi.programs import require_kaldi
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.launcher import available_cores

_SETUP = "A recipe installs it from conda-forge when it first needs it, or `espresso-ext setup` does so now"


def findings() -> Iterator[tuple[str, str]]:
    """A name and a line of text for each thing that the stages need."""
    import torch

    from espresso_ext.compute.backends import has_bf16, plain_ops
    from espresso_ext.compute.device import missing_kernels

    has_conda = platform.system() == "Linux" and platform.machine() == "x86_64"
    yield "espresso-ext", f"{espresso_ext.__version__}, with Python {platform.python_version()} at {sys.executable}"
    try:
        require_kaldi()
        yield "Kaldi", str(Path(shutil.which("copy-matrix") or "").parent)
    except EspressoError:
        remedy = f"{_SETUP}. For your own, set KALDI_ROOT" if has_conda else "Compile it, and set KALDI_ROOT"
        yield "Kaldi", f"missing; stages 2 and 6 to 8 need it. {remedy}."
    pythons = [sys.executable, *filter(shutil.which, [os.environ.get("ESPRESSO_FAIRSEQ_PYTHON", "")])]
    remedy = _SETUP if has_conda else "Install fairseq 0.12 into this Python"
    yield "fairseq", next(filter(None, map(_fairseq_of, pythons)), f"missing; stage 6 needs it. {remedy}.")
    yield "Slurm", shutil.which("sbatch") or "missing; only slurm.py needs it."

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_properties(number) for number in range(count)]
    named = ", ".join(f"{gpu.name} ({gpu.total_memory >> 30} GB)" for gpu in gpus)
    build = f"a build for CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
    yield "GPU", named or unused_gpu() or f"none found. torch {torch.__version__} is {build}."
    if problem := gpus and missing_kernels(torch.device("cuda", 0)):
        yield "GPU", problem
    for device in map(torch.device, ("cpu", "cuda") if gpus and not problem else ("cpu",)):
        ops = {name: plain_ops(device, name) for name in ("fp32", "bf16", "int8") if name != "bf16" or has_bf16(device)}
        found = ", ".join(f"{name} ({each.name})" for name, each in ops.items() if each.precision == name)
        where = f"{available_cores()} cores" if device.type == "cpu" else "the GPU"
        yield "precisions", f"on {where}: {found}"
    free = shutil.disk_usage(Path.cwd()).free / 1e9
    yield (
        "disk",
        f"{free:.0f} GB free in {Path.cwd()}. Features take 0.6 GB an hour, and a recipe stores up to 15 hours.",
    )


def _fairseq_of(python: str) -> str | None:
    """The versions of fairseq and torch in that Python, if it has both."""
    code = "from importlib.metadata import version; print(version('fairseq'), 'with torch', version('torch'))"
    done = subprocess.run([python, "-c", code], capture_output=True, text=True)
    return None if done.returncode else f"{done.stdout.strip()}, in {python}"


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.prog = "espresso-ext doctor"
    parser.parse_args()
    for name, finding in findings():
        print(f"{name:<13} {finding}".replace("\n", "\n" + " " * 14), flush=True)


if __name__ == "__main__":
    cli.run(main)
