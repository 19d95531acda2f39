"""Our own x86-64 kernels, in C. They are compiled for the processor at hand on first use, and cached.

Conversion, bias, residual and activation are fused into the matrix products. In int8 each frame has its own range,
after a Hadamard rotation that spreads out its few large values. Attention and grouped convolutions stay in floats.
"""

import ctypes
import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.files import digest, digest_files, replacing
from espresso_ext.runtime.home import cache_dir

SOURCES = Path(__file__).parent
_NEEDS = {"fp32": {"__AVX2__", "__FMA__"}, "bf16": {"__AVX512BF16__", "__AVX512BW__"}, "int8": {"__AVX2__", "__FMA__"}}
PRECISIONS = tuple(_NEEDS)
_FLAGS = ["-O3", "-shared", "-fPIC", "-ffreestanding", "-fno-math-errno", "-fno-sanitize=all", "-fno-stack-protector"]


class Matrix(ctypes.Structure):
    _fields_ = [("n", ctypes.c_long), ("k", ctypes.c_long)] + [
        (name, ctypes.c_void_p) for name in ("panels", "bias", "step", "sum")
    ]


# Each letter is an argument: p for a pointer, l for a long and d for a double.
_SIGNATURES = {
    "matrix_words": "ll",
    "pack_matrix": "pp",
    "linear": "plplppl",
    "conv_3_2": "ppplppl",
    "layer_norm": "llpppdpl",
    "gated_conv": "lllpppp",
    "attention_words": "lll",
    "attention": "lllppppppl",
    "positional": "plpplpl",
    "forward_backward": "llppppplllpppppp",
    "argmin": "llpp",
    "extend_runs": "llldppppp",
    "search": "lllpplppp",
}
_TYPES = {"p": ctypes.c_void_p, "l": ctypes.c_long, "d": ctypes.c_double}


def target_cpu() -> str:
    """The processor to compile for. ESPRESSO_CPU may name an older one, such as haswell."""
    return os.environ.get("ESPRESSO_CPU", "native")


@cache
def load(precision: str, cpu: str) -> ctypes.CDLL | None:
    """The kernels, or None where the processor lacks their instructions or they cannot be built."""
    if find_spec("ziglang") is None:
        return None
    try:
        features = _features(cpu)
        if not _NEEDS[precision] <= features:
            return None
        flags = [*_FLAGS, f"-D{precision.upper()}"]
        if f"__AMX_{precision.upper()}__" in features and _may_use_amx():
            flags.append("-DAMX")
        key = digest([digest_files(*sorted(SOURCES.glob("*.[ch]"))), sorted(features), flags])
        file = cache_dir() / f"{precision}-{key}.so"
        if not file.exists():
            with replacing(file) as temporary:
                _compile(cpu, *flags, *map(str, SOURCES.glob("*.c")), "-o", str(temporary))
        library = ctypes.CDLL(str(file))
    except (OSError, subprocess.CalledProcessError) as error:
        warn(f"cannot build the {precision} kernels, so using torch's: {getattr(error, 'stderr', None) or error}")
        return None
    for name, signature in _SIGNATURES.items():
        if function := getattr(library, name, None):
            function.argtypes, function.restype = [_TYPES[letter] for letter in signature], ctypes.c_long
    return library


def _may_use_amx() -> bool:
    """Ask Linux to let this process use AMX's tiles. Before 5.16, it refuses."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0


@cache
def _features(cpu: str) -> frozenset[str]:
    """The compiler's macros, which name the processor and its instruction sets."""
    return frozenset(line.split()[1] for line in _compile(cpu, "-E", "-dM", "-x", "c", os.devnull).splitlines())


def _compile(cpu: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ziglang", "cc", f"-march={cpu}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
