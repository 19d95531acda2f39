"""Our own x86-64 kernels, in C. They are compiled for the processor at hand on first use, and cached.

Conversion, bias, residual and activation are fused into the matrix products. In int8 each frame has its own range,
after a Hadamard rotation that spreads out its few large values. Attention and grouped convolutions stay in floats.
decoding/ has the recognizer's search, in plain C for any processor.
"""

import ctypes
import os
import platform
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import digest, digest_files, replacing
from espresso_ext.runtime.home import cache_dir

SOURCES = Path(__file__).parent
_NEEDS = {"fp32": {"__AVX2__", "__FMA__"}, "bf16": {"__AVX512BF16__", "__AVX512BW__"}, "int8": {"__AVX2__", "__FMA__"}}
PRECISIONS = tuple(_NEEDS)
_FLAGS = ["-O3", "-shared", "-fPIC", "-fno-math-errno", "-fno-sanitize=all", "-fno-stack-protector"]


class Matrix(ctypes.Structure):
    _fields_ = [("n", ctypes.c_long), ("k", ctypes.c_long)] + [
        (name, ctypes.c_void_p) for name in ("panels", "bias", "step", "sum")
    ]


# Each letter is an argument: p for a pointer, l for a long and d for a double.
_SIGNATURES = {
    "use_openmp": "pppp",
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
    "beam_search": "pplplplldddl",
    "free_lattice": "p",
    "determinize": "pdlp",
    "free_arcs": "p",
    "align_words": "pppp",
}
_TYPES = {"p": ctypes.c_void_p, "l": ctypes.c_long, "d": ctypes.c_double}


def target_cpu() -> str:
    """The processor to compile for. ESPRESSO_CPU may name an older one, such as haswell."""
    return os.environ.get("ESPRESSO_CPU", "native")


@cache
def load(precision: str, cpu: str) -> ctypes.CDLL | None:
    """The kernels, or None where the processor lacks their instructions or they cannot be built."""
    if find_spec("ziglang") is None or platform.machine() != "x86_64":
        return None
    try:
        features = _features(cpu)
        if not _NEEDS[precision] <= features:
            return None
        flags = [*_FLAGS, "-ffreestanding", f"-D{precision.upper()}"]
        if f"__AMX_{precision.upper()}__" in features and _may_use_amx():
            flags.append("-DAMX")
        return _build(precision, SOURCES, cpu, flags)
    except (OSError, subprocess.CalledProcessError) as error:
        warn(f"cannot build the {precision} kernels, so using torch's: {getattr(error, 'stderr', None) or error}")
        return None


@cache
def load_decoding() -> ctypes.CDLL:
    try:
        return _build("decoding", SOURCES / "decoding", target_cpu(), _FLAGS)
    except (OSError, subprocess.CalledProcessError) as error:
        raise EspressoError(
            f"cannot build the recognizer's search: {getattr(error, 'stderr', None) or error}",
            f"Check that the package ziglang is installed, and that {cache_dir()} can be written.",
        ) from None


def _build(name: str, folder: Path, cpu: str, flags: list[str]) -> ctypes.CDLL:
    key = digest([digest_files(*sorted(folder.glob("*.[ch]"))), sorted(_features(cpu)), flags])
    file = cache_dir() / f"{name}-{key}.so"
    if not file.exists():
        with replacing(file) as temporary:
            _compile(cpu, *flags, *map(str, folder.glob("*.c")), "-o", str(temporary))
    library = ctypes.CDLL(str(file))
    for symbol, signature in _SIGNATURES.items():
        if function := getattr(library, symbol, None):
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
