"""The forward-backward implementations against each other. test_lfmmi.py compares the first two with brute force.

Without a GPU, the Triton kernels run in Triton's interpreter, and are compiled for an H100 but not run there.
"""

import re
import runpy
import struct
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, in_a_fresh_python

from espresso_ext.acoustic import hmm
from espresso_ext.acoustic.hmm import host
from espresso_ext.acoustic.hmm.graphs import TINY, Hmm

PDFS = 5
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


def random_denominator(random, states, arcs):
    start = random.dirichlet(np.ones(states))
    columns = random.integers([states, states, PDFS], size=(arcs, 3), dtype=np.int32)
    return Hmm(columns, random.random(arcs), start, np.ones(states), random.choice([0, 0.1]) * start)


def left_to_right(random, phones):
    """It needs at least one frame for each phone."""
    steps = [(state, state + 1) for state in range(phones)] + [(state + 1, state + 1) for state in range(phones)]
    arcs = np.column_stack([steps, random.integers(PDFS, size=2 * phones)]).astype(np.int32)
    return Hmm(arcs, random.random(2 * phones), np.eye(phones + 1)[0], np.eye(phones + 1)[-1], np.zeros(phones + 1))


def example(seed, lengths, states=40, arcs=200):
    random = np.random.default_rng(seed)
    outputs = (15 * random.normal(size=(2, len(lengths), max(lengths) + 1, PDFS))).clip(-30, 30)
    numerators = [left_to_right(random, random.integers(1, 5)) for _ in lengths]
    return random_denominator(random, states, arcs), numerators, torch.tensor(outputs, device=DEVICE).exp(), lengths


def assert_same(found, expected):
    fits = expected[0].isfinite()
    torch.testing.assert_close(found[0], expected[0], rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(found[1][fits], expected[1][fits], rtol=0, atol=1e-10)


@given(st.integers(0, 999), st.lists(st.integers(1, 60), min_size=1, max_size=10))
@settings(max_examples=10)
def test_the_c_kernel_and_torch_agree(seed, lengths):
    batch = example(seed, lengths)
    expected = host.forward_backward(*batch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host.kernels, "load", lambda *_: None)
        assert_same(host.forward_backward(*batch), expected)


def compare_gpu_kernels():
    from espresso_ext.acoustic.hmm import gpu

    for lengths, states, arcs in [([1], 3, 9), ([7, 1, 2], 40, 200), ([3, 5], 2500, 5000)]:
        batch = example(len(lengths), lengths, states, arcs)
        for max_unsliced_arcs in (0, arcs):
            assert_same(gpu.forward_backward(*batch, max_unsliced_arcs), host.forward_backward(*batch))


def compile_gpu_kernels():
    import triton
    from triton.backends.compiler import GPUTarget

    from espresso_ext.acoustic.hmm import gpu

    kinds = {"passes": "*i64", "arcs": "*i32", "block": "constexpr", "first_frame": "i32", "end_frame": "i32"}
    for kernel in (gpu._forward, gpu._backward):
        signature = {name: kinds.get(name, "i32" if name.startswith("num_") else "*fp64") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, {"block": gpu.BLOCK})
        ptx = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": gpu.WARPS, "num_stages": 1}).asm["ptx"]
        assert "bar.sync" in ptx and "ld.global.nc" not in ptx
        assert "cvt.rn.f32.f64" not in ptx and struct.pack(">d", TINY).hex().upper() in ptx


@needs_triton
@pytest.mark.full
def test_the_gpu_kernels_agree_with_the_processor():
    in_a_fresh_python(compare_gpu_kernels, TRITON_INTERPRET="0" if DEVICE.type == "cuda" else "1")


@needs_triton
@pytest.mark.full
def test_the_gpu_kernels_compile_for_an_h100_in_float64(tmp_path):
    in_a_fresh_python(compile_gpu_kernels, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("arcs", [3000, 50_000])
def test_a_gpu_gives_the_same_results_every_time_on_long_utterances(arcs):
    assert hmm.gpu_kernels_work(DEVICE)
    batch = example(0, list(range(100, 700, 20)), 300, arcs)
    expected = host.forward_backward(*batch)
    for _ in range(3):
        assert_same(hmm.forward_backward(*batch), expected)


def test_the_benchmark_runs_at_its_tiny_size():
    lines = list(runpy.run_path(str(ROOT / "benchmarks/gpu_acoustic.py"))["measure"]("cpu", True))
    assert len(lines) == 3 and re.search(r"cross-entropy: \d+\.\d\d times", lines[1]) and "times real time" in lines[2]
