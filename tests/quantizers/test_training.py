import json
import shutil

import multi_quantization
import numpy as np
import pytest
import torch
from support import blobs, make_store, refusal, run

from espresso_ext import load_quantizer, open_store
from espresso_ext.quantizers import base
from espresso_ext.quantizers.base import quantizer_class
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.mvq import Mvq
from espresso_ext.quantizers.repcodec import training
from espresso_ext.quantizers.repcodec.quantizer import RepCodec
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.quantizers.train import measure

STEP = "steps/train_quantizer.py"


def speech(count, seed):
    """Frames that change slowly, with a few strong directions, as an encoder's do."""
    white = np.random.default_rng(seed).standard_normal((count + 11, 24))
    smooth = np.lib.stride_tricks.sliding_window_view(white, 12, 0) @ np.hanning(12)
    return (3 + smooth / np.arange(1, 25) @ np.random.default_rng(0).standard_normal((24, 24))).astype(np.float32)


def train(folder, kind, scale=1, num_codebooks=2, **options):
    store = make_store(folder / "feats", {f"u{i}": scale * speech(200 + 90 * i, i + 1) for i in range(10)})
    settings = QuantizerSettings(kind, num_codebooks, 16, options=options)
    return quantizer_class(kind).train(store, settings, "cpu", folder)[0]


@pytest.mark.parametrize(("kind", "options"), [("kmeans", {}), ("mvq", {}), ("repcodec", {"steps": 40, "width": 24})])
def test_the_scale_of_the_features_does_not_change_the_error(tmp_path, kind, options):
    scales = (1, 128, 1 / 128)  # Powers of two leave the rounding alone, which would otherwise steer the training.
    errors = [measure(train(tmp_path / str(s), kind, s, **options), [s * speech(3000, 0)])[0] for s in scales]
    assert errors == pytest.approx([errors[0]] * 3, rel=1e-3) and errors[0] < 0.4


def test_mvq_beats_residual_kmeans_repeats_with_its_seed_and_gains_from_a_wider_beam():
    quantizer, again = (Mvq.fit(speech(8000, 1), 4, 32, 5, "cpu") for _ in range(2))
    np.testing.assert_array_equal(quantizer.arrays["codebooks"], again.arrays["codebooks"])
    again.beam = 1
    wide, greedy, residual = (
        measure(each, [speech(2000, 2)])[0] for each in (quantizer, again, KMeans.fit(speech(8000, 1), 4, 32, 5, "cpu"))
    )
    assert wide < 0.95 * residual and wide < 0.97 * greedy


@pytest.mark.full
def test_icefalls_drop_in_writes_a_file_that_multi_quantization_encodes_well_with(tmp_path):
    make_store(tmp_path / "feats", {f"u{i}": speech(4000, i + 1) for i in range(5)})
    run("utils/convert_store.py", "--to", "icefall", tmp_path / "feats", tmp_path / "mem")
    step = ["steps/compat/quantizer_train.py", "--output-layer-index", 9, "--mem-dir", tmp_path / "mem"]
    assert "Give --memory-embedding-dim 24" in refusal(*step)
    run(*step, "--memory-embedding-dim", 24, "--bytes-per-frame", 2)
    [file], theirs = (
        tmp_path.glob("mem/9layer-*-bytes_per_frame_2-quantizer.pt"),
        multi_quantization.Quantizer(24, 256, 2),
    )
    theirs.load_state_dict(torch.load(file, weights_only=True))
    assert file.name.split("-")[1] == bytes(theirs.id_buf.tolist()).decode() and any((tmp_path / "mem/log").iterdir())
    x, ours = speech(1000, 0), load_quantizer(file)
    codes = theirs.encode(torch.from_numpy(x))
    np.testing.assert_allclose(ours.decode(codes.numpy()), theirs.decode(codes).detach(), atol=1e-4)
    assert np.square(x - ours.decode(codes.numpy())).sum() < 1.1 * np.square(x - ours.decode(ours.encode(x))).sum()


@pytest.mark.full
def test_icefalls_drop_in_reads_the_reference_manifest(reference, tmp_path):
    folder = shutil.copytree(reference / "mvq", tmp_path / "mem", ignore=shutil.ignore_patterns("*.pt"))
    folder.chmod(0o755)
    run("steps/compat/quantizer_train.py", "--output-layer-index", 9, "--mem-dir", folder, "--memory-emb", 32)
    [file] = folder.glob("9layer-*-bytes_per_frame_4-quantizer.pt")
    assert measure(load_quantizer(file), [np.load(folder / "frames.npy")[:300]])[0] < 0.05


@pytest.mark.full
def test_repcodec_beats_kmeans_and_its_windows_have_no_seams(tmp_path, monkeypatch):
    quantizer, x = train(tmp_path, "repcodec", num_codebooks=1, steps=150, width=24), speech(3000, 0)
    error, use = measure(quantizer, [x])
    assert error < 0.9 * measure(train(tmp_path, "kmeans", num_codebooks=1), [x])[0] and use == 1
    whole = quantizer.encode(x)
    monkeypatch.setattr(base, "_CPU_WINDOW_ROWS", 50)
    np.testing.assert_array_equal(np.concatenate(list(quantizer.encode_pieces(np.array_split(x, 7)))), whole)


def test_an_interrupted_repcodec_run_ends_as_an_undisturbed_one(tmp_path, monkeypatch):
    store = make_store(tmp_path / "feats", {f"u{i}": speech(7000, i) for i in range(3)})
    settings = QuantizerSettings("repcodec", 2, 16, max_memory=1, options={"steps": 20, "width": 16})
    expected = RepCodec.train(store, settings, "cpu", tmp_path)[0].arrays

    def interrupt(file, shares):
        if shares[0] == 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_SAVE_SECONDS", -1)
    monkeypatch.setattr(training, "write_lines", interrupt)
    with pytest.raises(KeyboardInterrupt):
        RepCodec.train(store, settings, "cpu", tmp_path)
    resumed = RepCodec.train(store, settings, "cpu", tmp_path)[0].arrays  # A start from step 0 would be interrupted.
    assert all((resumed[name] == array).all() for name, array in expected.items())


def test_a_dead_code_is_revived(tmp_path):
    store = make_store(tmp_path / "feats", {"a": speech(2000, 1)})
    trainer = training.Trainer(
        store, QuantizerSettings("repcodec", 1, 8, options={"steps": 1, "width": 8}), torch.device("cpu"), tmp_path
    )
    trainer.run()
    trainer.tensors["codebooks"][0, 3], latents = 1e3, torch.randn(500, 8, generator=torch.Generator().manual_seed(0))
    for _ in range(500):
        trainer._quantize(latents)
    assert trainer.tensors["codebooks"].abs().max() < 5 and trainer.tensors["use"].min() > 0.3


@pytest.mark.full
def test_repcodec_trains_from_a_config_with_strides(reference, tmp_path):
    features, config = reference / "repcodec", reference / "repcodec/strided.yaml"
    run(STEP, "--type", "repcodec", "--config", config, "--steps", 30, features, tmp_path / "q")
    assert json.loads((tmp_path / "q/step.json").read_text())["result"]["error"] < 0.7
    done = run("steps/tokenize_features.py", tmp_path / "q", features, tmp_path / "tokens")
    tokens = open_store(tmp_path / "tokens")
    assert tokens.lengths() == {key: frames // 2 for key, frames in open_store(features).lengths().items()}
    assert tokens.spec.frame_shift == 0.04 and "Only their dimension could be compared" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--type mvq", "200 frames, too few for 256 codes"),
        ("--type mvq --num-codebooks 33", "at most 32"),
        ("--type mvq --num-codebooks 32 --codebook-size 512", "8192 codes in all"),
        ("--type mvq --steps 5", "--steps is not an option of mvq"),
        ("--layout product --num-codebooks 17", "at most 16"),
        ("--codebook-size 4", "utterance b: the features hold NaN"),
        ("--type repcodec --codebook-size 4", "utterance b: the features hold NaN"),
    ],
)
def test_what_cannot_be_trained_is_refused(tmp_path, options, message):
    make_store(tmp_path / "feats", {"a": blobs(199, 0), "b": np.full((1, 16), np.nan, np.float32)})
    assert message in refusal(STEP, *options.split(), tmp_path / "feats", tmp_path / "out")
