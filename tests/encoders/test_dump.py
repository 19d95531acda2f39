import json
import shutil

import lhotse
import numpy as np
import pytest
import soundfile
from support import make_data_dir, noise, refusal, relative_error, run

from espresso_ext import EspressoError, open_store
from espresso_ext.encoders import dump
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.runtime.jobs import Jobs

STEP = "steps/dump_features.py"


@pytest.fixture
def options(tiny_encoder):
    return ["--encoder", tiny_encoder, "--layer", 2]


def test_features_do_not_depend_on_the_number_of_jobs(tmp_path, options):
    data = make_data_dir(tmp_path / "data", [300_000, 399, 500_000, 0, 400, 700_000, 8000])
    one = run(STEP, *options, data, tmp_path / "one")
    run(STEP, *options, "--nj", 3, "--precision_of", tmp_path / "one", data, tmp_path / "three")
    first, second = open_store(tmp_path / "one"), open_store(tmp_path / "three")
    assert list(first.lengths().values()) == [937, 0, 1562, 0, 1, 2187, 24]
    assert first.source == second.source
    for key in first:
        np.testing.assert_allclose(first[key], second[key], atol=0.1 if first.source["precision"] == "bf16" else 1e-4)
    assert "2 too short for one frame, and kept with none: u01, u03" in one.stderr
    assert json.loads((tmp_path / "one/step.json").read_text())["result"]["precision"] in ("fp32", "bf16")


def test_a_failed_run_resumes_and_changed_audio_is_noticed(tmp_path, options, monkeypatch):
    data, out = make_data_dir(tmp_path / "data", [500_000] * 8), tmp_path / "out"
    late, table = data / "7.wav", data / "wav.scp"
    table.write_text(table.read_text().replace(str(late), f'test -z "$IS_OFFLINE" && cat {late} |'))
    monkeypatch.setenv("IS_OFFLINE", "yes")  # This makes a run fail with no change to its inputs.
    arguments = [*options, "--precision", "fp32", "--nj", 2, data, out]
    assert "utterance u07" in refusal(STEP, *arguments)
    written = (out / "partial/00000.bin").stat().st_mtime_ns
    monkeypatch.delenv("IS_OFFLINE")
    run(STEP, *arguments)
    assert (out / "00000.bin").stat().st_mtime_ns == written and len(open_store(out)) == 8

    assert "up to date" in run(STEP, *arguments).stdout
    soundfile.write(late, noise(720), 16000)
    run(STEP, *arguments)
    assert len(open_store(out)["u07"]) == 2


def test_long_audio_keeps_its_frame_count_and_can_be_stored_as_fp16(tmp_path, options):
    data = make_data_dir(tmp_path / "data", [1_600_001, 9000])
    run(STEP, *options, "--precision", "fp32", "--dtype", "float16", data, tmp_path / "half")
    run(STEP, *options, "--precision", "fp32", "--whole-up-to", 101, data, tmp_path / "whole")
    half, whole = open_store(tmp_path / "half"), open_store(tmp_path / "whole")
    assert half.lengths() == whole.lengths() == {"u00": 4999, "u01": 27} and half.dtype == np.float16
    np.testing.assert_array_equal(half["u01"], whole["u01"].astype(np.float16))
    assert 1e-3 < relative_error(half["u00"].astype(np.float32), whole["u00"]) < 0.1


def test_fbank_is_lhotses(tmp_path):
    data = make_data_dir(tmp_path / "data", [1_700_079, 399, 400, 8080])
    assert "no layers" not in run(STEP, "--encoder", "fbank", data, tmp_path / "out").stderr
    again = run(STEP, "--encoder", "fbank", "--layer", 3, data, tmp_path / "out")
    assert "warning: fbank has no layers, so layer 3 is ignored" in again.stderr and "up to date" in again.stdout
    store = open_store(tmp_path / "out")
    assert store.spec.frame_shift == 0.01 and store.source["precision"] == "fp32" and len(store["u01"]) == 0
    for number in (0, 2, 3):
        expected = lhotse.Fbank().extract(soundfile.read(data / f"{number}.wav", dtype="float32")[0], 16000)
        np.testing.assert_allclose(store[f"u0{number}"], expected, atol=1e-3)


def test_an_edited_config_makes_new_features(tmp_path, tiny_encoder):
    copy, out = shutil.copytree(tiny_encoder, tmp_path / "copy"), tmp_path / "out"
    step = [STEP, "--encoder", copy, "--layer", 2, "--precision", "fp32", make_data_dir(tmp_path / "data", [4000]), out]
    run(*step)
    before, config = open_store(out).read("u00"), json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"do_stable_layer_norm": True}))
    run(*step)
    assert relative_error(open_store(out)["u00"], before) > 0.1


@pytest.mark.parametrize(
    ("gpus", "asked", "started"),
    [(2, Jobs(nj=8), 2), (4, Jobs(nj=3), 3), (0, Jobs(nj=8), 8), (1, Jobs("slurm.py", 8), 8)],
)
def test_this_machine_runs_at_most_one_job_for_each_gpu(tiny_encoder, monkeypatch, gpus, asked, started):
    monkeypatch.setattr("espresso_ext.encoders.feature_source.usable_gpus", lambda device: gpus)
    assert FeatureSource(Checkpoint.open(str(tiny_encoder)), 1, "fp32", "auto").limit_jobs(asked).nj == started
    assert FeatureSource(Checkpoint.open("fbank"), 1, "fp32", "auto").limit_jobs(asked) == asked


@pytest.mark.parametrize("layer", [0, 4, -1])
def test_a_layer_out_of_range_is_refused(tmp_path, options, layer):
    data = make_data_dir(tmp_path / "data", [800])
    assert "from 1 to 3" in refusal(STEP, *options, "--layer", layer, data, tmp_path / "out")


def test_bad_audio_is_refused_before_any_work(tmp_path, options):
    data = make_data_dir(tmp_path / "data", [8000, 8000])
    (data / "1.wav").write_bytes((data / "1.wav").read_bytes()[:5000])
    assert "1.wav is truncated: it has 4956 of 16000 bytes" in refusal(STEP, *options, data, tmp_path / "out")
    assert "at most 600" in refusal(STEP, *options, "--whole-up-to", 601, data, tmp_path / "out")
    (data / "1.wav").unlink()
    assert "1.wav is missing" in refusal(STEP, *options, data, tmp_path / "out")
    assert not (tmp_path / "out/log").exists()


def test_a_bad_encoder_or_device_is_refused(tmp_path, options, tiny_encoder):
    places = [make_data_dir(tmp_path / "data", [800]), tmp_path / "out"]
    assert "--device is cuda:99" in refusal(STEP, *options, "--device", "cuda:99", *places)
    assert "not a folder with config.json" in refusal(STEP, "--encoder", tmp_path, *places)
    copy = shutil.copytree(tiny_encoder, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-100])
    assert "model.safetensors is damaged" in refusal(STEP, "--encoder", copy, "--layer", 1, *places)


def test_one_pass_gives_each_layer_the_store_that_it_gets_alone(tmp_path, tiny_encoder):
    data = make_data_dir(tmp_path / "data", [9000, 100, 40000])
    step = [STEP, "--encoder", tiny_encoder, "--precision", "fp32", "--whole-up-to", 1, data]
    run(*step, "--layer", 1, tmp_path / "alone")
    run(*step, "--layer", 2, tmp_path / "layer2")
    printed = run(*step, "--layer", "3,1,2", tmp_path / "layer{layer}").stdout
    assert printed.count("up to date") == 1 and open_store(tmp_path / "layer1").id == open_store(tmp_path / "alone").id
    assert [open_store(tmp_path / f"layer{layer}").spec.layer for layer in (1, 2, 3)] == [1, 2, 3]
    assert "up to date" in run(*step, "--layer", 3, tmp_path / "layer3").stdout
    assert "{layer}" in refusal(*step, "--layer", "1,2", tmp_path / "both")


def test_each_store_gets_its_frames_in_its_dtype_and_in_one_run_of_memory(tmp_path, tiny_encoder):
    source, samples = FeatureSource(Checkpoint.open(str(tiny_encoder)), 3, "fp32", "cpu"), [("u", [noise(4000)])]
    [piece] = next(dump._encode(source, [1, 3], "float16", tmp_path / "choice", [], samples))[1]
    [side_by_side] = next(dump._encode(source, ["1+3"], "float32", tmp_path / "choice", [], samples))[1]
    for store, expected in enumerate(np.hsplit(side_by_side, 2)):
        assert piece.dtype == np.float16 and piece[:, store].flags.c_contiguous
        np.testing.assert_array_equal(piece[:, store], expected.astype(np.float16))


def test_a_device_without_int8_records_what_it_ran_and_continues_no_int8_store(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setenv("ESPRESSO_BACK_END", "torch")
    source, choice = FeatureSource(Checkpoint.open(str(tiny_encoder)), 1, "int8", "cpu"), tmp_path / "choice"
    source.load_agreed([], choice)
    assert json.loads(choice.read_text())["precision"] == source.load_agreed([], choice).ops.precision == "fp32"
    choice.write_text('{"precision": "int8"}')
    with pytest.raises(EspressoError, match="begun in int8, and cpu would go on in fp32"):
        source.load_agreed([], choice)
