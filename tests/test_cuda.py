"""The steps on a GPU, against the processor. The back end's operations are in tests/compute."""

import json
import os
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from support import (
    blobs,
    in_a_fresh_python,
    labelled_tokens,
    make_data_dir,
    make_store,
    noise,
    relative_error,
    run,
    tiny_model,
)

from espresso_ext import EspressoError, Tokenizer, load_quantizer, open_store
from espresso_ext.acoustic.ensemble import Ensemble
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import load_encoder
from espresso_ext.encoders.running import encode_all

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@contextmanager
def room_for(megabytes):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (megabytes << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("kind", ["Wav2Vec2Model", "HubertModel", "WavLMModel", "Data2VecAudioModel"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05), ("int8", 0.05)])
def test_an_encoder_gives_the_processors_features(tmp_path, kind, precision, tolerance):
    tiny_model(tmp_path, kind)
    checkpoint, waves = Checkpoint.open(str(tmp_path)), [noise(size, size) for size in (100, 400, 9000, 50_000)]
    found, expected = (
        np.concatenate(list(encode_all(load_encoder(checkpoint, 3, *how), waves)))
        for how in ((precision, CUDA), ("fp32", CPU))
    )
    assert relative_error(found, expected) < tolerance


def encode_on_the_second_card():
    with tempfile.TemporaryDirectory() as folder:
        tiny_model(folder)
        encoder = load_encoder(Checkpoint.open(folder), 2, "fp32", torch.device("cuda", 1))
        assert len(list(encode_all(encoder, [noise(160_000)] * 200))) == 200
    assert not torch._C._cuda_hasPrimaryContext(0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_job_on_the_second_card_leaves_the_first_alone():
    in_a_fresh_python(encode_on_the_second_card)


def test_a_batch_that_runs_out_of_memory_is_halved(tmp_path, capsys):
    tiny_model(tmp_path, intermediate_size=16384)
    encoder = load_encoder(Checkpoint.open(str(tmp_path)), 2, "fp32", CUDA)
    waves = [noise(32000, seed) for seed in range(200)]
    expected = np.concatenate(list(encode_all(encoder, waves)))
    with room_for(200):
        found = np.concatenate(list(encode_all(encoder, waves)))
        with pytest.raises(EspressoError, match="even one utterance"):
            list(encode_all(encoder, [noise(16000 * 90)]))
    assert relative_error(found, expected) < 1e-5 and capsys.readouterr().err.count("smaller batches") == 1


@pytest.mark.parametrize("options", ["kmeans", "kmeans --num-codebooks 2", "mvq", "repcodec --steps 200"])
def test_a_quantizer_trains_as_well_and_encodes_alike(tmp_path, options):
    make_store(tmp_path / "feats", {f"u{i}": blobs(200, i) for i in range(20)})
    errors = []
    for device in ("cpu", "cuda"):
        sizes = ["--codebook-size", 16, "--type", *options.split()]
        run("steps/train_quantizer.py", "--device", device, *sizes, tmp_path / "feats", tmp_path / device)
        errors.append(json.loads((tmp_path / device / "step.json").read_text())["result"]["error"])
    on_cpu, on_gpu = (load_quantizer(tmp_path / "cuda", device).encode(blobs(2000, 99)) for device in ("cpu", "cuda"))
    assert errors[1] < 1.2 * errors[0] + 0.01 and (on_cpu == on_gpu).mean() > 0.98


def test_jobs_share_a_gpu_from_audio_to_tokens(tmp_path, tiny_encoder):
    data = make_data_dir(tmp_path / "data", [160_000] * 8)
    run("steps/dump_features.py", "--encoder", tiny_encoder, "--layer", "1,3", "--nj", 2, data, tmp_path / "f{layer}")
    assert json.loads((tmp_path / "f3/step.json").read_text())["result"]["device"] == "cuda:0"
    run("steps/train_quantizer.py", "--codebook-size", 20, tmp_path / "f3", tmp_path / "km")
    run("steps/tokenize_features.py", "--nj", 2, tmp_path / "km", tmp_path / "f3", tmp_path / "tokens")
    direct = Tokenizer.load(tmp_path / "km", "cuda")(data / "0.wav")
    assert (direct == open_store(tmp_path / "tokens")["u00"]).mean() > 0.9


@pytest.mark.parametrize("am", ["tdnn", "lstm", "transformer"])
def test_a_network_learns_and_scores_as_on_the_processor(tmp_path, am):
    pytest.importorskip("fairseq")
    stores = labelled_tokens(tmp_path)
    run("steps/train_am.py", "--am", am, "--autocast", "--epochs", 20, "--max-tokens", 300, *stores, tmp_path / "am")
    assert json.loads((tmp_path / "am/step.json").read_text())["result"]["dev_loss"] < 1.5
    dev, ensemble = open_store(stores[2]), Ensemble.load([tmp_path / "am/final.pt"], None)
    expected = np.concatenate([scores for _, scores in ensemble.scores(dev.items(), CPU)])
    for precision, tolerance in {"fp32": 2e-3, "fp16": 0.01, "bf16": 0.05, "int8": 0.05}.items():
        found = np.concatenate([scores for _, scores in ensemble.scores(dev.items(), CUDA, precision)])
        assert relative_error(found, expected) < tolerance, precision


def test_training_skips_no_batch_that_runs_out_of_memory(tmp_path):
    pytest.importorskip("fairseq")
    share = 700e6 / torch.cuda.get_device_properties(0).total_memory
    limit = {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{share:.6f}"}
    sizes = ["--epochs", 4, "--max-tokens", 100_000, "--hidden-size", 512]
    run("steps/train_am.py", *sizes, *labelled_tokens(tmp_path, 4000), tmp_path / "am", env=os.environ | limit)
    log = (tmp_path / "am/log/train_am.1.log").read_text()
    assert "smaller batches" in log and "recover from OOM" not in log
    assert json.loads((tmp_path / "am/step.json").read_text())["result"]["dev_loss"] < np.log(10)
