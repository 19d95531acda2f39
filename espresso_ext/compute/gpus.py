"""Checking `--device` against this machine's NVIDIA driver and the installed build of torch.

Every step and every dry run calls this, so it asks the driver directly and never imports torch.
"""

import ctypes
import os
import re
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError, warn

WARNED = "ESPRESSO_GPU_WARNED"
"""This environment variable is set once the warning has been given, so that child processes do not repeat it."""
_GET_CUDA_TORCH = (
    "If espresso-ext built that environment, set ESPRESSO_CUDA=true and run the command again. "
    "Otherwise install a CUDA build of torch into it."
)


def check_device(name: str, remote: bool = False) -> None:
    """Refuse `cuda` or `cuda:N` if that GPU cannot be used. With `auto`, warn once about a GPU that will go unused.

    `remote` means that the work runs on other hosts, so only the build of torch is checked, and not this host's GPUs.
    """
    if remote and name.startswith("cuda") and _torch_cuda() == 0:
        raise EspressoError(f"--device is {name}, but the torch of {sys.executable} is a CPU build.", _GET_CUDA_TORCH)
    if remote or name == "cpu" or (name == "auto" and os.environ.get(WARNED)):
        return
    if name == "auto":
        if problem := unused_gpu():
            os.environ[WARNED] = "1"
            warn("\n".join(problem) + " Give --device cpu to use the processor without this warning.")
        return
    count = visible_gpus()
    if int(name.partition(":")[2] or 0) >= count:
        raise EspressoError(
            f"--device is {name}, but this machine has {count or 'no'} visible NVIDIA GPU{'s' * (count > 1)}.",
            "Give --device cpu, or check nvidia-smi and CUDA_VISIBLE_DEVICES. GPUs are numbered from 0.",
        )
    if problem := unused_gpu():
        raise EspressoError(f"--device is {name}: {problem[0]}", problem[1])


def unused_gpu() -> tuple[str, str] | None:
    """If a GPU is visible that the installed torch cannot use: the cause and the remedy."""
    driver_cuda, torch_cuda = _driver_cuda(), _torch_cuda()
    if driver_cuda == 0 or torch_cuda is None or 0 < torch_cuda <= driver_cuda or not visible_gpus():
        return None
    if torch_cuda == 0:
        return (
            f"this machine has an NVIDIA GPU, but the torch of {sys.executable} is a CPU build and cannot use it.",
            _GET_CUDA_TORCH,
        )
    return (
        f"this machine has an NVIDIA GPU, but its driver supports CUDA {driver_cuda}, "
        f"and the torch of {sys.executable} needs CUDA {torch_cuda}.",
        f"Update the driver, or install a build of torch for CUDA {driver_cuda}.",
    )


def visible_gpus() -> int:
    """The number of GPUs that the driver shows this process, which depends on CUDA_VISIBLE_DEVICES.

    This starts CUDA, after which a forked child cannot use it. So with `auto` it is called only if torch lacks CUDA.
    """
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
