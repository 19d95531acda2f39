"""Each back end's operations against plain torch in float64, at awkward sizes."""

import platform

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from espresso_ext.compute.attention import RelativeKeys
from espresso_ext.compute.native_ops import NativeOps
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import TorchOps

TOLERANCE = {"fp32": 1e-5, "bf16": 2e-2, "int8": 4e-2}
BACK_ENDS = [(where, precision) for where in ("native", "haswell", "cpu", "cuda") for precision in TOLERANCE]
BACK_ENDS = [each for each in BACK_ENDS if each not in (("haswell", "bf16"), ("cpu", "int8"), ("cuda", "int8"))]


@pytest.fixture(scope="module", params=BACK_ENDS, ids="-".join)
def ops(request):
    """`haswell` is our kernels as a processor with only AVX2 runs them."""
    where, precision = request.param
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if where in ("cpu", "cuda"):
        return TorchOps(precision, torch.device(where))
    if platform.machine() != "x86_64" or (precision == "bf16" and not torch.cpu._is_avx512_bf16_supported()):
        pytest.skip("this processor lacks the instructions")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ESPRESSO_CPU", where)
        return NativeOps(precision)


def tensors(ops, *shapes):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random).to(ops.device) for shape in shapes]


def assert_close(ops, found, expected):
    assert found.shape == expected.shape and found.dtype == torch.float32
    assert (found - expected).abs().max() <= TOLERANCE[ops.precision] * max(expected.abs().max(), 3)


@given(
    st.sampled_from([1, 5, 6, 7, 64, 500]), st.sampled_from([8, 40, 256, 776, 3072]), st.integers(1, 19), st.booleans()
)
def test_linear(ops, rows, inputs, eighths, gelu):
    x, weight, bias, add = tensors(ops, (rows, inputs), (8 * eighths, inputs), 8 * eighths, (rows, 8 * eighths))
    weight /= inputs**0.5
    expected = functional.linear(x.double(), weight.double(), bias.double())
    found = ops.linear(weight, bias, gelu)(x, None if gelu else add)
    assert_close(ops, found, functional.gelu(expected) if gelu else expected + add)


@given(st.integers(3, 400), st.sampled_from([8, 16, 48, 512]), st.sampled_from([(3, 2), (2, 2), (3, 1)]))
def test_conv(ops, rows, channels, kernel_and_stride):
    kernel, stride = kernel_and_stride
    x, weight, bias = tensors(ops, (rows, channels), (72, channels, kernel), 72)
    weight /= (channels * kernel) ** 0.5
    expected = functional.gelu(functional.conv1d(x.T.double(), weight.double(), bias.double(), stride)).T
    assert_close(ops, ops.conv(weight, bias, stride, gelu=True)(x), expected)


@pytest.mark.parametrize("rows", [3, 4, 9])
@pytest.mark.parametrize("dilation", [1, 2])
def test_a_wide_or_dilated_conv(ops, rows, dilation):
    x, weight, bias = tensors(ops, (rows * dilation, 384), (400, 384, 3), 400)
    expected = functional.conv1d(x.T.double(), weight.double() / 34, bias.double(), dilation=dilation).T
    assert_close(ops, ops.conv(weight / 34, bias, 1, False, dilation)(x), expected)


@given(st.integers(1, 9), st.integers(2, 100))
def test_norm(ops, rows, width):
    x, gain, shift = tensors(ops, (rows, width), width, width)
    expected = functional.layer_norm(x.double(), [width], gain.double(), shift.double(), 1e-5)
    assert_close(ops, ops.norm(gain, shift, 1e-5)(x), expected)


@given(st.lists(st.integers(1, 220), min_size=1, max_size=3), st.sampled_from([5, 16, 64, 80]))
def test_attention_stays_within_each_utterance(ops, lengths, size):
    [qkv] = tensors(ops, (sum(lengths), 3 * 2 * size))
    expected = []
    for part in qkv.double().split(lengths):
        query, key, value = part.view(len(part), 3, 2, size).permute(1, 2, 0, 3)
        expected.append(((query @ key.mT / size**0.5).softmax(2) @ value).transpose(0, 1).flatten(1))
    assert_close(ops, ops.attention(qkv, Packing(lengths, ops.device), 2), torch.cat(expected))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.sampled_from([3, 6, 48, 80]), st.integers(1, 20))
def test_positional_convolution_stays_within_each_utterance(ops, lengths, width, taps):
    x, weight, bias = tensors(ops, (sum(lengths), 2 * width), (2 * width, width, taps), 2 * width)
    weight /= (width * taps) ** 0.5
    parts = [
        functional.conv1d(part.T, weight.double(), bias.double(), padding=taps // 2, groups=2).T[: len(part)]
        for part in x.double().split(lengths)
    ]
    assert_close(
        ops, ops.positional(weight, bias)(x, Packing(lengths, ops.device)), x + functional.gelu(torch.cat(parts))
    )


@given(st.lists(st.integers(1, 120), min_size=1, max_size=2), st.integers(0, 70), st.integers(0, 9))
def test_attention_with_relative_keys(ops, lengths, left, right):
    qkv, table = tensors(ops, (sum(lengths), 3 * 2 * 40), (left + 1 + right, 40))
    table /= 2
    expected = []
    for part in qkv.double().split(lengths):
        (query, key, value), places = part.view(len(part), 3, 2, 40).permute(1, 2, 0, 3), torch.arange(len(part))
        by_pair = table.double()[(places - places[:, None]).clamp(-left, right) + left]
        scores = query @ key.mT + torch.einsum("hid,ijd->hij", query, by_pair)
        expected.append(((scores / 40**0.5).softmax(2) @ value).transpose(0, 1).flatten(1))
    found = ops.attention(qkv, Packing(lengths, ops.device), 2, RelativeKeys(table, left))
    assert_close(ops, found, torch.cat(expected))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.sampled_from([3, 16, 40]), st.integers(1, 31))
def test_the_gated_convolution_is_causal_and_stays_within_each_utterance(ops, lengths, channels, taps):
    x, weight = tensors(ops, (sum(lengths), 2 * channels), (channels, 1, taps))
    parts = [
        functional.conv1d(functional.pad(part.T, (taps - 1, 0)), weight.double(), groups=channels).T
        for part in functional.glu(x.double()).split(lengths)
    ]
    assert_close(ops, ops.gated_conv(weight)(x, Packing(lengths, ops.device)), torch.cat(parts))


@pytest.mark.parametrize(("name", "function"), [("gelu", functional.gelu), ("swish", functional.silu)])
def test_an_activation_is_accurate_over_its_whole_range(ops, name, function):
    x = (
        torch.cat([torch.linspace(-12, 12, 4096), torch.tensor([1e-6, -1e-6, 1e4, -1e4] * 4)])
        .to(ops.device)
        .view(-1, 1)
    )
    one = torch.ones(1, 1, device=ops.device)
    found = ops.exact().linear(one, one[0] - 1, **{name: True})(x)
    torch.testing.assert_close(found.double(), function(x.double()), atol=2e-6, rtol=1e-6)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(13, 1001, 1700), (701, 70, 304), (1, 4100, 2048)])
def test_several_threads_give_the_bits_of_one(precision, rows, outputs, inputs):
    if not NativeOps.supports(precision):
        pytest.skip(f"needs our {precision} kernels")
    random, ops, results = torch.Generator().manual_seed(0), NativeOps(precision), []
    x, add, weight = (
        torch.randn(size, generator=random) for size in [(rows, inputs), (rows, outputs), (outputs, inputs)]
    )
    linear = ops.linear(weight, weight[:, 0], gelu=True)
    conv = ops.conv(torch.randn(outputs, 304, 3, generator=random), weight[:, 0], 2, True)
    frames, before = torch.randn(2 * rows + 9, 304, generator=random), torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(torch.cat([linear(x, add), conv(frames)]))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)
