import json

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CENTRES, blobs, make_store, refusal, run

from espresso_ext import EspressoError, load_quantizer, open_store
from espresso_ext.quantizers.export import export_hubert, export_multi_quantization, export_wav2vec_u
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.sampling import sample_frames


@given(st.integers(0, 50), st.integers(1, 40), st.sampled_from([0.01, 1, 100]))
def test_codes_are_the_nearest_centroids(frames, size, scale):
    centroids, x = blobs(size, 1) * scale, blobs(frames, 2) * scale
    distances = np.square(x[:, None].astype(float) - centroids).sum(2)
    codes = KMeans({"codebooks": centroids[None]}, "cpu").encode(x)
    np.testing.assert_allclose(np.take_along_axis(distances, codes, 1)[:, 0], distances.min(1), rtol=1e-4)


def test_training_finds_the_clusters_and_repeats_with_its_seed():
    first, second = (KMeans.fit(blobs(3000, 1), 1, 12, 7, "cpu").decode(np.arange(12)[:, None]) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert np.linalg.norm(CENTRES[:, None] - first, axis=2).min(1).max() < 0.5


def test_residual_codebooks_each_take_what_the_earlier_ones_leave():
    quantizer, rest = KMeans.fit(blobs(2000, 1), 3, 12, 0, "cpu"), blobs(200, 2).astype(float)
    codes, errors = quantizer.encode(rest), []
    for codebook, found in zip(quantizer.arrays["codebooks"], codes.T, strict=True):
        np.testing.assert_array_equal(found, np.square(rest[:, None] - codebook).sum(2).argmin(1))
        rest -= codebook[found]
        errors.append(np.square(rest).mean())
    assert errors == sorted(errors, reverse=True) and errors[-1] < 0.8 * errors[0]
    np.testing.assert_allclose(quantizer.decode(codes), blobs(200, 2) - rest, atol=1e-3)


def test_product_codebooks_each_take_their_own_columns():
    quantizer, x = KMeans.fit(blobs(2000, 1), 3, 20, 0, "cpu", product=True), blobs(200, 2)
    for book, columns in enumerate(np.array_split(np.arange(16), 3)):
        centroids = quantizer.arrays["codebooks"][book]
        assert np.flatnonzero(centroids.any(0)).tolist() == columns.tolist()
        distances = np.square(x[:, None, columns].astype(float) - centroids[:, columns]).sum(2)
        np.testing.assert_array_equal(quantizer.encode(x)[:, book], distances.argmin(1))


def test_exported_centroids_label_frames_alike_in_scikit_learn(trained, tmp_path):
    run("utils/export_quantizer.py", "--to", "hubert", trained / "km", tmp_path / "km.bin")
    export_wav2vec_u(load_quantizer(trained / "km"), tmp_path)
    x = blobs(300, 5)
    expected = load_quantizer(trained / "km").encode(x)
    centres = joblib.load(tmp_path / "km.bin").cluster_centers_
    np.testing.assert_array_equal(np.square(x[:, None].astype(float) - centres).sum(2).argmin(1), expected[:, 0])
    for path in ("km.bin", "CLUS300"):
        np.testing.assert_array_equal(load_quantizer(tmp_path / path).encode(x), expected)
    with pytest.raises(EspressoError, match="--type mvq"):
        export_multi_quantization(load_quantizer(trained / "km"), tmp_path / "mvq.pt")


@pytest.mark.parametrize("target", ["km/quantizer.safetensors", "mine.bin"])
def test_an_export_replaces_neither_its_input_nor_a_file_of_the_users(trained, target):
    (trained / "mine.bin").write_text("mine")
    before = (trained / target).read_bytes()
    with pytest.raises(EspressoError, match="would overwrite"):
        export_hubert(load_quantizer(trained / "km"), trained / target)
    assert (trained / target).read_bytes() == before


def test_fewer_distinct_frames_than_codes_still_trains():
    x = np.tile(blobs(3, 0), (10, 1))
    quantizer = KMeans.fit(x.copy(), 1, 8, 0, "cpu")
    np.testing.assert_allclose(quantizer.decode(quantizer.encode(x)), x, rtol=1e-5)


def test_the_sample_is_drawn_from_the_whole_store_without_repeats(tmp_path):
    parts = np.split(np.arange(1000, dtype=np.float32)[:, None], [0, 10, 10, 400, 990])
    store = make_store(tmp_path, {f"u{i}": part for i, part in enumerate(parts)})
    assert sorted(sample_frames(store, 5000, 0)[:, 0]) == list(range(1000))
    sample = sample_frames(store, 200, 0)[:, 0]
    assert len(set(sample)) == 200 and abs(sample[:100].mean() - 500) < 90


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kmeans")
    make_store(folder / "train", {"a": blobs(30_000, 1), "short": blobs(0, 0), "b": blobs(99, 2)})
    make_store(folder / "dev", {"c": blobs(500, 3)})
    options = ["--codebook-size", 300, "--max-memory", 1, "--valid", folder / "dev"]
    run("steps/train_quantizer.py", *options, folder / "train", folder / "km")
    return folder


def test_the_steps_agree_with_the_python_api(trained):
    run("steps/tokenize_features.py", "--nj", 2, trained / "km", trained / "train", trained / "tokens")
    quantizer, tokens = load_quantizer(trained / "km"), open_store(trained / "tokens")
    for key, frames in open_store(trained / "train").items():
        np.testing.assert_array_equal(tokens[key], quantizer.encode(frames))
    assert tokens["short"].shape == (0, 1) and tokens["a"].max() > 255

    result, dev = json.loads((trained / "km/step.json").read_text())["result"], blobs(500, 3)
    error = np.square(dev - quantizer.decode(quantizer.encode(dev))).sum() / np.square(dev - dev.mean(0)).sum()
    assert result["error"] == pytest.approx(error, rel=1e-3)
    assert result["frames"] == 2**20 // (4 * 16)


@pytest.mark.parametrize(
    ("spec", "named"), [({"layer": 6}, "layer 6 of enc"), ({"encoder": "other", "weights": "x"}, "layer 9 of other")]
)
def test_features_of_another_layer_or_encoder_are_refused(trained, tmp_path, spec, named):
    make_store(tmp_path / "feats", {"a": blobs(5, 0)}, **spec)
    message = refusal("steps/tokenize_features.py", trained / "km", tmp_path / "feats", tmp_path / "tokens")
    assert "was trained on layer 9 of enc" in message and f"holds {named}" in message


def test_bad_input_is_refused(trained, tmp_path):
    assert "500 frames, too few" in refusal(
        "steps/train_quantizer.py", "--codebook-size", 501, trained / "dev", tmp_path
    )
    quantizer = load_quantizer(trained / "km")
    for frames in (np.zeros((3, 15)), np.zeros(16), np.full((1, 16), np.nan)):
        with pytest.raises(EspressoError):
            quantizer.encode(frames)
    for codes in ([[300]], [[-1]], [1], [[0.5]]):
        with pytest.raises(EspressoError):
            quantizer.decode(codes)
