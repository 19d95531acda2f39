"""Packed batches, and the torch code that runs on a GPU."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from espresso_ext import EspressoError
from espresso_ext.compute.backends import plain_ops
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.quantizers import additive, base, clustering
from espresso_ext.quantizers.additive import CodeSearch, fit_codebooks
from espresso_ext.quantizers.kmeans import KMeans, Wav2VecU
from espresso_ext.quantizers.mvq import IcefallMvq, Mvq
from espresso_ext.quantizers.ops import argmin
from espresso_ext.quantizers.repcodec.quantizer import RepCodec
from espresso_ext.quantizers.repcodec.shape import Shape

CPU, DIM = torch.device("cpu"), 12
SHAPES = {
    "repcodec": Shape.of_width(DIM, 8, codebook_size=20, codebook_num=2),
    "strided": Shape.of_width(DIM, 8, codebook_size=20, enc_strides=(3, 2), enc_block_dilations=(1, 5)),
    "even kernel": Shape.of_width(DIM, 8, codebook_size=20, enc_kernel_size=4),
}
NAMES = ["kmeans", "residual", "product", "wav2vec-u", "mvq", "icefall", *SHAPES]
BACK_ENDS = {"kernels": plain_ops, "torch": lambda device: TorchOps("fp32", device)}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def random_quantizer(name, device):
    books = normal(3, 20, DIM).numpy()
    if name in SHAPES:
        shape = SHAPES[name]
        sizes = shape.weights() | {"codebooks": (shape.codebook_num, 20, 8), "mean": (DIM,)}
        tensors = {key: 0.2 * normal(*size, seed=seed) for seed, (key, size) in enumerate(sizes.items())}
        return RepCodec.of(shape, tensors | {"scale": torch.tensor(0.5)}, device)
    if name in ("mvq", "icefall"):
        arrays = {"codebooks": books, "guess_weight": books.reshape(60, DIM), "guess_bias": normal(60).numpy()}
        return (Mvq if name == "mvq" else IcefallMvq)(arrays, device)
    if name == "wav2vec-u":
        arrays = {"codebooks": books[:1, :, :5], "pca_A": books[1, :DIM, :5], "pca_b": books[2, 0, :5]}
        return Wav2VecU(arrays | {"norm": np.array(True), "spherical": np.array(True)}, device)
    columns = np.eye(3, dtype=np.float32).repeat(4, 1)[:, None]
    return KMeans({"codebooks": {"kmeans": books[:1], "residual": books, "product": books * columns}[name]}, device)


@cache
def quantizer_on(back_end, name, device="cpu"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "plain_ops", BACK_ENDS[back_end])
        return random_quantizer(name, device)


class Operations(TorchDispatchMode):
    """Records the names of the torch operations that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=8)
@given(lengths=st.lists(st.integers(0, 30), min_size=1, max_size=6))
def test_a_packed_utterance_gets_the_codes_that_the_kernels_give_it_alone(back_end, name, lengths):
    quantizer, frames = quantizer_on(back_end, name), normal(sum(lengths), DIM, seed=sum(lengths))
    alone = [quantizer_on("kernels", name).encode(each) for each in frames.split(lengths)]
    before = frames.clone()
    np.testing.assert_array_equal(quantizer.encode_packed(frames, lengths), np.concatenate(alone))
    assert [len(each) for each in alone] == quantizer.num_rows(np.array(lengths)).tolist()
    assert torch.equal(frames, before)


@pytest.mark.parametrize("name", SHAPES)
def test_nan_in_one_utterance_does_not_reach_its_neighbours(name):
    quantizer, frames, lengths = quantizer_on("kernels", name), normal(72, DIM), [24, 24, 24]
    expected = quantizer.latents(frames, lengths).chunk(3)
    frames[24:48] = torch.nan
    found = quantizer.latents(frames, lengths).chunk(3)
    assert torch.equal(found[0], expected[0]) and torch.equal(found[2], expected[2]) and found[1].isnan().all()


@pytest.mark.parametrize("name", NAMES)
def test_encoding_reads_no_value_on_the_host_and_does_not_loop_over_utterances(name):
    """A tensor on the meta device has no values, so whatever would wait for a GPU fails there."""
    quantizer, counts = quantizer_on("torch", name, "meta"), []
    for lengths in ([50] * 4, [50] * 4, [20] * 64):  # The first call prepares the weights.
        with Operations() as operations:
            codes = quantizer.encode_packed(torch.empty(sum(lengths), DIM, device="meta"), lengths)
        assert codes.is_meta and codes.shape == (len(lengths) * quantizer.num_rows(lengths[0]), quantizer.num_codebooks)
        counts.append(len(operations.names))
    assert counts[1] == counts[2]


@pytest.mark.parametrize("name", ["residual", "mvq", "repcodec"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_neither_the_dtype_nor_grad_nor_autocast_changes_the_codes(name, dtype):
    quantizer, frames = quantizer_on("torch", name), normal(400, DIM).to(dtype)
    expected = quantizer.encode(frames.float().numpy())
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(quantizer.encode_packed(frames.requires_grad_(), [400]), expected)
    np.testing.assert_array_equal(quantizer.encode(frames), expected)


@pytest.mark.parametrize(("shape", "lengths"), [((5, DIM), [2, 2]), ((4, 3), [4]), ((4, DIM), [5, -1]), ((4,), [4])])
def test_lengths_that_do_not_fit_the_frames_are_refused(shape, lengths):
    with pytest.raises(EspressoError, match="lengths that add up to N"):
        quantizer_on("kernels", "kmeans").encode_packed(torch.zeros(shape), lengths)


def test_training_in_torch_ends_with_the_error_of_the_kernels():
    x, errors = normal(1500, DIM), []
    for make_ops in BACK_ENDS.values():
        codebooks, codes = fit_codebooks(x, 3, 8, 0, make_ops(CPU))
        errors.append((x - codebooks[[0, 1, 2], codes].sum(1)).square().mean().item())
    assert errors[1] == pytest.approx(errors[0], rel=0.01) and errors[1] < 0.6


def test_the_inner_loops_of_training_read_no_value_on_the_host():
    x, random = torch.empty(500, DIM, device="meta"), np.random.default_rng(0)
    assert clustering._first_centroids(x, 20, random).shape == (20, DIM)
    assert additive._least_squares(x, torch.empty(500, 3, dtype=torch.int64, device="meta"), 8).shape == (3, 8, DIM)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@given(st.integers(1, 9), st.integers(1, 70))
def test_argmin_takes_the_first_of_equal_scores(back_end, rows, columns):
    scores = normal(rows, columns).round()
    assert argmin(scores, BACK_ENDS[back_end](CPU)).tolist() == scores.numpy().argmin(1).tolist()


@pytest.mark.parametrize("back_end", BACK_ENDS)
@settings(max_examples=15)
@given(st.integers(1, 3), st.sampled_from([1, 5, 16]), st.integers(0, 99))
def test_a_wide_search_is_exhaustive_and_a_pass_never_does_harm(back_end, books, size, seed):
    codebooks, x = normal(books, size, 6, seed=seed), normal(20, 6, seed=seed + 1)
    every = torch.tensor(list(itertools.product(range(size), repeat=books)))
    search, order = CodeSearch(codebooks, BACK_ENDS[back_end](CPU)), list(range(books))

    def errors(codes):
        return (x - codebooks[order, codes].sum(1)).square().sum(1)

    best = torch.cdist(x, codebooks[order, every].sum(1)).square().amin(1)
    torch.testing.assert_close(errors(search(x, [(256, order)])), best, atol=1e-4, rtol=1e-4)
    greedy = search(x, [(1, order)])
    assert (errors(search(x, [(2, order[::-1])], greedy)) <= errors(greedy) + 1e-4).all()
