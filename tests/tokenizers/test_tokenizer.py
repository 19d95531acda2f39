import shutil

import numpy as np
import pytest
import soundfile
import soxr
from support import make_data_dir, noise, refusal, run

from espresso_ext import Encoder, EspressoError, Tokenizer, fit_quantizer, load_quantizer, open_store

STEP = "steps/tokenize_audio.py"


@pytest.fixture(scope="module")
def exp(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("tokenizer")
    make_data_dir(folder / "data", [30_000, 100, 1_700_000])
    run(
        "steps/dump_features.py",
        "--encoder",
        tiny_encoder.name,
        "--layer",
        2,
        folder / "data",
        folder / "feats",
        cwd=tiny_encoder.parent,
    )
    run("steps/train_quantizer.py", "--type", "mvq", "--codebook-size", 16, folder / "feats", folder / "q")
    run("steps/tokenize_features.py", folder / "q", folder / "feats", folder / "tokens")
    return folder


def test_audio_gives_the_tokens_of_its_stored_features(exp, tmp_path):
    run(STEP, "--nj", 2, exp / "q", exp / "data", tmp_path / "direct")
    direct, tokenizer = open_store(tmp_path / "direct"), Tokenizer.load(exp / "q")
    assert direct.spec == open_store(exp / "tokens").spec and tokenizer.frame_shift == 0.02
    for number, (key, expected) in enumerate(open_store(exp / "tokens").items()):
        file = exp / f"data/{number}.wav"
        samples = soundfile.read(file, dtype="int16")[0]
        stereo = np.stack([samples, samples]) / 32768
        ways = [tokenizer(file), tokenizer(samples, 16000), tokenizer((stereo[:1], 16000)), tokenizer(stereo.T, 16000)]
        for found in (direct[key], *ways):
            np.testing.assert_array_equal(found, expected)


def test_file_names_are_only_names(exp, tmp_path):
    files = [shutil.copy(exp / "data/0.wav", tmp_path / name) for name in ("a b.wav", "touch ran |")]
    run(STEP, "--beam", 1, exp / "q", *(file.name for file in files), "out", cwd=tmp_path)
    assert open_store(tmp_path / "out").lengths() == {"a_b": 93, "touch_ran_|": 93} and not (tmp_path / "ran").exists()


def test_another_tools_quantizer_needs_its_encoder_named(exp, tmp_path, tiny_encoder):
    run("utils/export_quantizer.py", "--to", "multi_quantization", exp / "q", tmp_path / "q.pt")
    places = [tmp_path / "q.pt", exp / "data/0.wav", tmp_path / "out"]
    assert "Give the encoder and the layer" in refusal(STEP, *places)
    assert "dimension 48" in refusal(STEP, "--encoder", "fbank", *places)
    assert Tokenizer.load(places[0], encoder=tiny_encoder, layer=2)(noise(8000), 8000).shape == (49, 4)


def test_bad_arguments_are_refused(exp):
    with pytest.raises(EspressoError, match="trained on layer 2"):
        Tokenizer.load(exp / "q", layer=1)
    tokenizer = Tokenizer.load(exp / "q")
    for arguments in [(noise(800),), (noise(800), 0), (np.ones((99, 99)), 16000), ([np.nan], 16000), ("gone.wav",)]:
        with pytest.raises(EspressoError):
            tokenizer(*arguments)


def test_fbank_of_narrow_band_audio_hears_no_more_of_new_audio(tmp_path):
    data, narrow = make_data_dir(tmp_path / "data", [10]), noise(24_000, 0)
    soundfile.write(data / "0.wav", narrow, 8000)
    run("steps/dump_features.py", "--encoder", "fbank", data, tmp_path / "feats")
    run("steps/train_quantizer.py", "--codebook-size", 8, tmp_path / "feats", tmp_path / "q")
    tokenizer = Tokenizer.load(tmp_path / "q")
    wide = soxr.resample(narrow, 8000, 16000)
    wide += 0.2 * np.sin(np.arange(len(wide)) * 2 * np.pi * 6000 / 16000)
    soundfile.write(data / "0.wav", wide, 16000, "FLOAT")
    expected = load_quantizer(tmp_path / "q").encode(open_store(tmp_path / "feats")["u00"])
    assert np.mean(tokenizer(wide, 16000) == expected) > 0.9 and np.mean(tokenizer(data / "0.wav") == expected) > 0.9
    run("steps/dump_features.py", "--encoder", "fbank", data, tmp_path / "wide")
    done = run("steps/tokenize_features.py", tmp_path / "q", tmp_path / "wide", tmp_path / "tokens")
    assert "fbank of 8000 Hz audio" in done.stderr and np.mean(open_store(tmp_path / "tokens")["u00"] == expected) < 0.5


def test_slips_in_the_arguments_are_named(exp):
    tokenizer = Tokenizer.load(exp / "q")
    for arguments in [(noise(800, 0), 8), (8000, noise(800, 0))]:
        with pytest.raises(EspressoError, match="in Hz after the samples"):
            tokenizer(*arguments)
    with pytest.raises(EspressoError, match="list of files"):
        tokenizer(["a.wav", "b.wav"])
    assert "1.wav, is a file" in refusal(STEP, exp / "q", exp / "data/0.wav", exp / "data/1.wav")
    assert f"such as {exp / 'q'}" in refusal(STEP, exp, exp / "data", exp / "out")
    assert "/*.wav" in refusal(STEP, exp / "q", exp / "q", exp / "out")


@pytest.fixture(scope="module")
def kmeans(exp):
    fit_quantizer(exp / "feats", codebook_size=16).save(exp / "km")
    return exp / "km"


def test_both_steps_take_a_duration_penalty(exp, kmeans, tmp_path):
    features, quantizer = open_store(exp / "feats"), load_quantizer(kmeans, duration_penalty=2)
    for step, source in [("steps/tokenize_features.py", "feats"), (STEP, "data")]:
        run(step, "--duration-penalty", 2, kmeans, exp / source, tmp_path / source)
        tokens = open_store(tmp_path / source)
        assert tokens.spec.codes.duration_penalty == 2
        for key, frames in features.items():
            np.testing.assert_array_equal(tokens[key], quantizer.encode(frames))
    changes = [np.count_nonzero(np.diff(each.encode(frames).T)) for each in (quantizer, load_quantizer(kmeans))]
    assert changes[0] < 0.8 * changes[1]
    assert "this is mvq with 4" in refusal(STEP, "--duration-penalty", 1, exp / "q", exp / "data", tmp_path / "mvq")


@pytest.mark.parametrize("back_end", ["auto", "torch"])
def test_a_duration_penalty_holds_in_batches_and_across_windows(exp, kmeans, tiny_encoder, monkeypatch, back_end):
    monkeypatch.setenv("ESPRESSO_BACK_END", back_end)
    files, encoder = sorted(exp.glob("data/*.wav")), Encoder.load(tiny_encoder, 2)
    expected = np.concatenate([load_quantizer(kmeans, duration_penalty=2).encode(encoder(file)) for file in files])
    tokenizer = Tokenizer.load(kmeans, precision="fp32", duration_penalty=2)
    codes, _ = tokenizer.encode_batch([soundfile.read(file)[0] for file in files], rate=16000)
    np.testing.assert_array_equal(codes[codes >= 0][:, None], expected)
    np.testing.assert_array_equal(np.concatenate([tokenizer(file) for file in files]), expected)
