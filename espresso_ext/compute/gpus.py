"""Checking `--device` against this machine's NVIDIA driver and the installed build of torch.

Every step and every dry run calls this, so it never imports torch.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError, warn

WARNED = "ESPRESSO_GPU_WARNED"
"""This environment variable is set once the warning has been given, so that child processes do not repeat it."""


def check_device(name: str, remote: bool = False) -> None:
    """Refuse `cuda` or `cuda:N` if that GPU cannot be used. With `auto`, warn once about a GPU that will go unused.

    `remote` means that the work runs on other hosts, so only the build of torch is checked, and not this host's GPUs.
    """
    if name == "auto" and not remote and not os.environ.get(WARNED) and (unused := unused_gpu()):
        os.environ[WARNED] = "1"
        warn(f"{unused}\nTo use the processor without this warning, give --device cpu.")
    if not name.startswith("cuda"):
        return
    if not remote and (count := _count_gpus()) <= int(name.partition(":")[2] or 0):
        raise EspressoError(
            f"--device is {name}, but CUDA finds {count or 'no'} {'GPUs' if count > 1 else 'GPU'} on this machine.",
            "Give --device cpu, or check nvidia-smi and CUDA_VISIBLE_DEVICES. GPUs are numbered from 0.",
        )
    if problem := _torch_problem(None if remote else _driver_cuda()):
        raise EspressoError(f"--device is {name}, but {problem}")


def usable_gpus(name: str) -> int:
    """The number of this host's GPUs that jobs with this `--device` would share. It may start CUDA in this process."""
    if name == "cpu" or not _torch_cuda() or _torch_problem(_driver_cuda()):
        return 0
    return 1 if name.startswith("cuda:") else _count_gpus()


def unused_gpu() -> str | None:
    """If this machine has a GPU that the installed torch cannot use, a message with the cause and the remedy."""
    problem = _torch_problem(_driver_cuda())
    return f"this machine has an NVIDIA GPU, but {problem}" if problem and _lists_a_gpu() else None


def _torch_problem(driver_cuda: int | None) -> str | None:
    """Why the installed torch cannot use a GPU whose driver supports this major version of CUDA, and the remedy."""
    torch_cuda = _torch_cuda()
    if torch_cuda == 0:
        return (
            f"the torch of {sys.executable} is a CPU build, which cannot use a GPU.\n"
            "If espresso-ext built that environment, and the GPU is a V100 or newer, set ESPRESSO_CUDA=true and run "
            "the command again. Otherwise install a CUDA build of torch into it."
        )
    if torch_cuda and driver_cuda and torch_cuda > driver_cuda:
        return (
            f"the torch of {sys.executable} needs CUDA {torch_cuda}, and the driver supports CUDA {driver_cuda}.\n"
            f"Update the driver, or install a build of torch for CUDA {driver_cuda}."
        )
    return None


def _lists_a_gpu() -> bool:
    """Whether nvidia-smi lists a GPU that the user has not hidden. This does not start CUDA in our process."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0


def _count_gpus() -> int:
    """The number of GPUs that CUDA gives this process. This starts CUDA, after which a forked child cannot use it."""
    driver, count = _driver(), ctypes.c_int()
    if driver is not None and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _driver_cuda() -> int:
    """The newest major version of CUDA that the driver supports, or 0 if there is no driver."""
    driver, version = _driver(), ctypes.c_int()
    if driver is not None:
        driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def _torch_cuda() -> int | None:
    """The major version of CUDA that torch was built for: 0 for a CPU build, and None if torch is not installed."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    found = re.search(r"(?m)^cuda\b.*= *['\"](\d+)", Path(spec.origin).with_name("version.py").read_text("utf-8"))
    return int(found[1]) if found else 0
