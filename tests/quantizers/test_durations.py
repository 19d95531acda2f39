"""The duration penalty."""

import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext import EspressoError, EspressoWarning, load_quantizer
from espresso_ext.compute.backends import plain_ops
from espresso_ext.quantizers.durations import RunSearch
from espresso_ext.quantizers.export import export_wav2vec_u
from espresso_ext.quantizers.kmeans import KMeans, Wav2VecU
from espresso_ext.quantizers.ops import kernels_of
from espresso_ext.stores.spec import CodeSpec, FrameSpec


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def kmeans(centroids, penalty):
    quantizer = KMeans({"codebooks": centroids[None]}, "cpu")
    quantizer.duration_penalty = penalty
    return quantizer


def squared_distances(a, b):
    return np.square(a[:, None].astype(np.float64) - b).sum(2)


def brute_force(costs, penalty):
    paths = np.array(list(itertools.product(range(costs.shape[1]), repeat=len(costs))))
    totals = costs[np.arange(len(costs)), paths].sum(1) + penalty * (np.diff(paths) != 0).sum(1)
    return paths[totals.argmin()]


@pytest.mark.parametrize("back_end", ["auto", "torch"])
@given(st.integers(2, 4), st.lists(st.integers(0, 6), min_size=1, max_size=3), st.floats(0.01, 4), st.integers(0, 99))
def test_each_utterance_gets_the_best_of_all_sequences(back_end, size, lengths, penalty, seed):
    centroids, frames = normal(size, 3, seed=seed), normal(sum(lengths), 3, seed=seed + 1)
    unit = np.median(np.sort(squared_distances(centroids, centroids))[:, 1])
    utterances = np.split(frames, np.cumsum(lengths)[:-1])
    expected = [brute_force(squared_distances(x, centroids), penalty * unit) if len(x) else [] for x in utterances]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ESPRESSO_BACK_END", back_end)
        quantizer = kmeans(centroids, penalty)
        packed = quantizer.encode_packed(torch.from_numpy(frames), lengths)
        alone = [quantizer.encode(each) for each in utterances]
    assert packed[:, 0].tolist() == np.concatenate(alone)[:, 0].tolist() == np.concatenate(expected).tolist()


def test_the_kernel_and_numpy_agree_however_the_frames_arrive():
    costs, is_first = normal(3000, 77), np.isin(np.arange(3000), [0, 1000, 1001])
    whole, in_blocks = RunSearch(77, 2, None), RunSearch(77, 2, kernels_of(plain_ops(torch.device("cpu"))))
    whole.add(costs, is_first)
    for start in range(0, 3000, 13):
        in_blocks.add(costs[start : start + 13], is_first[start : start + 13])
    np.testing.assert_array_equal(whole.codes(), in_blocks.codes())
    assert 100 < np.count_nonzero(np.diff(whole.codes())) < 2000


def test_the_end_of_a_long_utterance_can_decide_its_first_code():
    quantizer, frames = kmeans(np.float32([[-1], [1]]), 1), np.zeros((10_000, 1), np.float32)
    frames[0], frames[-1] = -0.1, 0.2
    assert (np.concatenate(list(quantizer.encode_pieces(np.split(frames, 10)))) == 1).all()


def test_the_scale_of_the_features_does_not_change_the_codes():
    centroids, frames = normal(20, 6), normal(200, 6, seed=1)
    expected = kmeans(centroids, 1).encode(frames)
    np.testing.assert_array_equal(kmeans(64 * centroids + 3, 1).encode(64 * frames + 3), expected)
    assert (expected != kmeans(centroids, 0).encode(frames)).any()


def test_spherical_centroids_take_the_penalty_after_their_transform():
    centroids, frames, pca = normal(9, 4), normal(200, 6, seed=1), normal(6, 4, seed=2)
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    projected = frames @ pca / np.linalg.norm(frames @ pca, axis=1, keepdims=True)
    arrays = {"codebooks": centroids[None], "pca_A": pca, "pca_b": np.zeros(4, np.float32), "norm": np.array(True)}
    for spherical in (True, False):
        quantizer = Wav2VecU(arrays | {"spherical": np.array(spherical)}, "cpu")
        quantizer.duration_penalty = 1
        np.testing.assert_array_equal(quantizer.encode(frames), kmeans(centroids, 1).encode(projected))


def test_nan_in_one_utterance_does_not_reach_the_next():
    quantizer, frames = kmeans(normal(20, 6), 1), torch.from_numpy(normal(60, 6, seed=1))
    frames[25] = torch.nan
    codes = quantizer.encode_packed(frames, [20, 20, 20])
    for rows in (slice(0, 20), slice(40, 60)):
        np.testing.assert_array_equal(codes[rows], quantizer.encode(frames[rows]))


def test_the_penalty_is_saved_and_pickled_and_can_be_overridden(tmp_path):
    quantizer = kmeans(normal(20, 6), 0.5)
    quantizer.save(tmp_path / "q")
    assert (
        load_quantizer(tmp_path / "q").duration_penalty == pickle.loads(pickle.dumps(quantizer)).duration_penalty == 0.5
    )
    assert load_quantizer(tmp_path / "q", duration_penalty=0).duration_penalty == 0
    assert json.loads((tmp_path / "q/quantizer.json").read_text())["version"] == 4
    with pytest.warns(EspressoWarning, match="has no duration penalty"):
        export_wav2vec_u(quantizer, tmp_path / "exported")


@pytest.mark.parametrize("penalty", [-1, float("nan"), float("inf"), "1", True])
def test_a_bad_penalty_is_refused(penalty):
    with pytest.raises(EspressoError, match=r"--duration-penalty .* is out of range"):
        kmeans(normal(4, 3), penalty)


def test_several_codebooks_are_refused():
    with pytest.raises(EspressoError, match="needs k-means with one codebook, and this is kmeans with 2"):
        KMeans({"codebooks": normal(2, 4, 3)}, "cpu").duration_penalty = 1


def test_the_spec_names_only_a_penalty_that_is_set_and_refuses_another():
    plain, penalized = (FrameSpec("e", "w", 9, 8, 0.02, CodeSpec("kmeans", 1, 50, "id", each)) for each in (0, 0.5))
    assert plain.to_dict()["codes"] == {"type": "kmeans", "num_codebooks": 1, "codebook_size": 50, "id": "id"}
    assert FrameSpec.from_dict(penalized.to_dict()) == penalized
    with pytest.raises(EspressoError, match=r"Tokenize with --duration-penalty 0\.5"):
        penalized.check(plain, "the model was trained on", "the store")
