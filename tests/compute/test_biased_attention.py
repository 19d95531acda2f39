"""WavLM's Triton kernel. Without a GPU it runs in Triton's interpreter, and is compiled for a GPU but not run there."""

from importlib.util import find_spec

import pytest
import torch
from support import in_a_fresh_python

from espresso_ext import EspressoWarning
from espresso_ext.compute import attention
from espresso_ext.compute.packing import Packing

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


def compare_with_the_definition():
    from espresso_ext.compute.biased_attention import attend

    torch.manual_seed(0)
    for lengths, heads, size in [([1], 1, 16), ([64, 3, 129, 65], 3, 32), ([128, 127], 2, 64)]:
        qkv, gates = torch.randn(sum(lengths), 3, heads, size).half(), 2 * torch.rand(sum(lengths), heads)
        table = 3 * torch.randn(heads, 1001).half()

        def by_distance(frames, table=table):
            return table[:, 501 - frames : 500 + frames].to(DEVICE)

        qkv[: lengths[0] * (len(lengths) > 2)] = torch.nan  # It must not reach the next utterance.
        found = attend(qkv.to(DEVICE), Packing(lengths, DEVICE), gates.to(DEVICE), by_distance).cpu()
        for own, gate, result in zip(*(each.split(lengths) for each in (qkv, gates, found)), strict=True):
            (query, key, value), places = own.double().permute(1, 2, 0, 3), torch.arange(len(own))
            scores = query @ key.mT / size**0.5 + gate.T[:, :, None] * table[:, 500 + places - places[:, None]]
            expected = (scores.softmax(2) @ value).transpose(0, 1)
            torch.testing.assert_close(result.double(), expected, atol=4e-3, rtol=0, equal_nan=True)
    assert attention.triton_works(DEVICE, torch.float16, 2, 64)


def compile_for_gpus():
    import triton
    from triton.backends.compiler import GPUTarget

    from espresso_ext.compute.biased_attention import BLOCK, OPTIONS, kernel

    types = {"qkv": "*bf16", "gates": "*fp32", "table": "*bf16", "offsets": "*i32", "output": "*bf16", "reach": "i32"}
    constants = {"heads": 16, "size": 64, "scale": 0.125, "block": BLOCK}
    aligned = {(number,): [["tt.divisibility", 16]] for number in range(len(types))}
    source = triton.compiler.ASTSource(kernel, types | dict.fromkeys(constants, "constexpr"), constants, aligned)
    for capability, product in ((80, "mma.sync"), (90, "wgmma")):
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), OPTIONS)
        assert product in compiled.asm["ptx"] and compiled.metadata.shared < 64_000


@needs_triton
def test_the_kernel_computes_the_definition():
    in_a_fresh_python(compare_with_the_definition, TRITON_INTERPRET="0" if DEVICE.type == "cuda" else "1")


@needs_triton
@pytest.mark.full
def test_the_kernel_compiles_to_the_tensor_cores_of_an_a100_and_an_h100(tmp_path):
    in_a_fresh_python(compile_for_gpus, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))


def test_a_kernel_that_forgets_the_bias_is_not_used(monkeypatch):
    monkeypatch.setattr(attention, "_in_triton", lambda qkv, packing, _: attention.attend(qkv, packing, None, 1 << 20))
    with pytest.warns(EspressoWarning, match="attention runs in torch, which is slower"):
        assert not attention.triton_works.__wrapped__(torch.device("cpu"), torch.float32, 2, 16)
