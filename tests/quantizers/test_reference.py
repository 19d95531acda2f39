"""Files that the original tools made."""

import json
import pickle
import shutil

import joblib
import numpy as np
import pytest
import torch
from sklearn.cluster import MiniBatchKMeans
from support import blobs, refusal, run

from espresso_ext import EspressoError, load_quantizer, open_store
from espresso_ext.quantizers.repcodec.shape import Shape

TOKENIZE = "steps/compat/repcodec_tokenize.py"


@pytest.mark.parametrize(
    ("model", "labels"),
    [("hubert_km50.bin", "test_0_1.km"), ("CLUS64", "CLUS64/test.src"), ("CLUS64/centroids.npy", "CLUS64/test.src")],
)
def test_kmeans_files_give_their_labels(reference, model, labels):
    quantizer, features = load_quantizer(reference / "kmeans" / model), open_store(reference / "kmeans")
    expected = [list(map(int, line.split())) for line in (reference / "kmeans" / labels).read_text().splitlines()]
    assert [quantizer.encode(frames)[:, 0].tolist() for frames in features.values()] == expected
    assert [quantizer.encode(frame[None])[0, 0] for frame in features["0"]] == expected[0]


@pytest.mark.parametrize(("variant", "prefix"), [("current", ""), ("legacy", "legacy_")])
def test_mvq_files_decode_as_expected_and_encode_with_less_error(reference, variant, prefix):
    folder = reference / "mvq"
    expected, frames = json.loads((folder / "expected.json").read_text())[variant], np.load(folder / "frames.npy")
    quantizer = load_quantizer(folder / expected["checkpoint"])
    decoded = quantizer.decode(np.load(folder / f"{prefix}codes.npy"))
    np.testing.assert_allclose(decoded, np.load(folder / f"{prefix}decoded.npy"), atol=1e-4)
    assert np.square(quantizer.decode(quantizer.encode(frames)) - frames).mean() < expected["mse_per_element"]


@pytest.mark.parametrize("name", ["model", "rvq2", "strided"])
def test_repcodec_checkpoints_give_their_latents_codes_and_reconstruction(reference, name):
    folder = reference / "repcodec"
    quantizer, utterances = load_quantizer(folder / f"{name}.pkl"), list(open_store(folder).values())
    np.testing.assert_allclose(
        quantizer.latents(torch.tensor(utterances[0]), [len(utterances[0])]),
        np.load(folder / f"{name}_utt00_latent.npy"),
        atol=1e-4,
    )
    codes = [quantizer.encode(frames) for frames in utterances]
    np.testing.assert_allclose(quantizer.decode(codes[0]), np.load(folder / f"{name}_utt00_recon.npy"), atol=1e-4)
    assert [len(each) for each in codes] == [len(frames) // quantizer.stride for frames in utterances]
    if name != "model":
        expected = np.load(folder / f"{name}_indices.npy")
        np.testing.assert_array_equal(np.concatenate(codes)[: len(expected)], expected)


def drop_in_options(folder, out):
    return [
        folder,
        "--model",
        folder / "model.pkl",
        "--tsv_path",
        folder / "input.tsv",
        "--n_shard",
        2,
        "--out_dir",
        out,
    ]


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.full), 7])
def test_the_repcodec_drop_in_writes_the_originals_file(reference, tmp_path, batch):
    folder = reference / "repcodec"
    more = ["--model_config_path", folder / "model.yaml", "--batch_size", batch, "--use_gpu"]
    run(TOKENIZE, *drop_in_options(folder, tmp_path), *more)
    assert (tmp_path / "tokens").read_bytes() == (folder / "tokens").read_bytes()


@pytest.mark.full
def test_the_repcodec_drop_in_refuses_what_does_not_fit(reference, tmp_path):
    folder = shutil.copytree(reference / "repcodec", tmp_path / "copy", copy_function=shutil.copyfile)
    options, rows = drop_in_options(folder, tmp_path), (folder / "input.tsv").read_text().splitlines()
    assert "where" in refusal(TOKENIZE, *options, "--model_config_path", folder / "rvq2.yaml")
    (folder / "input.tsv").write_text("\n".join(rows[:-1]))
    assert "has 9 utterances" in refusal(TOKENIZE, *options)
    (folder / "input.tsv").write_text("\n".join([rows[0], rows[3], rows[2], rows[1], *rows[4:]]))
    assert "spk2/utt02.flac 15120 samples" in refusal(TOKENIZE, *options)
    (folder / "input.tsv").write_text("\ufeff" + "\r\n\r\n".join(rows))
    frames = np.load(folder / "1_2.npy")
    frames[-1, 3] = np.nan
    np.save(folder / "1_2.npy", frames)
    assert "utterance spk0/utt09.flac: the features hold NaN" in refusal(TOKENIZE, *options)
    assert not (tmp_path / "tokens").exists()


def test_a_published_name_stands_for_its_config(tmp_path):
    weights = Shape().weights() | {"quantizer.codebook.layers.0.embed": (768, 1024)}
    state = {name: torch.zeros(1).expand(shape) for name, shape in weights.items()}
    for name in ("hubert_base_l9", "whisper_large_l32", "mine"):
        torch.save({"model": {"repcodec": state}}, tmp_path / f"{name}.pkl")
    assert load_quantizer(tmp_path / "hubert_base_l9.pkl").encode(np.ones((3, 768))).shape == (3, 1)
    with pytest.raises(EspressoError, match=r"the published model has \(1280"):
        load_quantizer(tmp_path / "whisper_large_l32.pkl")
    with pytest.raises(EspressoError, match="with no config"):
        load_quantizer(tmp_path / "mine.pkl")


def test_wav2vec_u_folders_say_what_comes_before_the_centroids(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "PCA4_NORM_CLUS9_SPHERICAL"
    arrays = {"centroids": random.normal(size=(9, 4)), "pca_A": random.normal(size=(7, 4)), "pca_b": np.arange(4.0)}
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / name, array)
    frames = random.normal(size=(200, 7))
    reduced = frames @ arrays["pca_A"] + arrays["pca_b"]
    assert (load_quantizer(folder).encode(frames)[:, 0] == (reduced @ arrays["centroids"].T).argmax(1)).all()
    unit = reduced / np.linalg.norm(reduced, axis=1, keepdims=True)
    expected = np.linalg.norm(unit[:, None] - arrays["centroids"], axis=2).argmin(1)
    assert (load_quantizer(folder.rename(tmp_path / "PCA4_NORM_CLUS9")).encode(frames)[:, 0] == expected).all()


class Trap:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return self.mark.touch, ()


@pytest.mark.parametrize("save", [torch.save, joblib.dump, lambda value, file: file.write_bytes(pickle.dumps(value))])
@pytest.mark.parametrize("wrap", [lambda trap: {"centers": trap}, lambda trap: np.array([trap])])
def test_loading_runs_no_code(tmp_path, save, wrap):
    save(wrap(Trap(tmp_path / "ran")), tmp_path / "model")
    with pytest.raises(EspressoError, match=r"could run code|not a torch checkpoint"):
        load_quantizer(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["kmeans/hubert_km50.bin", "kmeans/CLUS64/centroids.npy", "repcodec/model.pkl"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_cut_file_is_refused(reference, tmp_path, name, share):
    whole, file = (reference / name).read_bytes(), tmp_path / name.split("/")[-1]
    file.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(EspressoError, match=file.name):
        load_quantizer(file)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", ["estimator", "array", "transposed array"])
def test_a_plain_pickle_labels_frames_as_scikit_learn_does(tmp_path, protocol, form):
    frames = blobs(300, 1).astype(np.float64)
    model = MiniBatchKMeans(12, n_init=1, random_state=np.random.RandomState(0)).fit(frames)
    centroids = np.asarray(model.cluster_centers_, order="C" if form == "array" else "F")
    (tmp_path / "km.pkl").write_bytes(pickle.dumps(model if form == "estimator" else centroids, protocol))
    np.testing.assert_array_equal(load_quantizer(tmp_path / "km.pkl").encode(frames)[:, 0], model.predict(frames))


@pytest.mark.parametrize("layout", ["OPQ2_8,IVF12_HNSW32,PQ2x4fsr", "PCA6,IVF12,Flat", "IVF12,Flat", "Flat", "FlatIP"])
def test_a_faiss_index_labels_frames_as_its_coarse_quantizer_does(tmp_path, layout):
    """The first layout is mHuBERT-147's, at a small size."""
    faiss, frames, file = pytest.importorskip("faiss"), blobs(500, 1) - 1000, tmp_path / "faiss.index"
    index = faiss.IndexFlatIP(16) if layout == "FlatIP" else faiss.index_factory(16, layout)
    transform = faiss.downcast_VectorTransform(index.chain.at(0)) if layout[:3] in ("OPQ", "PCA") else None
    if layout.startswith("OPQ"):
        transform.niter, transform.niter_pq_0 = 1, 1
    index.train(frames)
    index.add(frames[:12])
    faiss.write_index(index, str(file))
    coarse = faiss.extract_index_ivf(index).quantizer if "IVF" in layout else index
    expected = coarse.search(transform.apply(frames) if transform else frames, 1)[1]
    np.testing.assert_array_equal(load_quantizer(file).encode(frames), expected)
    with pytest.raises(EspressoError, match="our format cannot hold"):
        load_quantizer(file).save(tmp_path / "saved")
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(EspressoError, match="a faiss index that is damaged"):
        load_quantizer(file)


def test_more_centroids_than_a_token_store_can_number_are_refused(tmp_path):
    np.save(tmp_path / "frames.npy", np.zeros((65_537, 2), np.float32))
    with pytest.raises(EspressoError, match="limit of 65536 codes"):
        load_quantizer(tmp_path / "frames.npy")
