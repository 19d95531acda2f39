"""Tokenizer.save, and loading its folder from a path or through the hub's cache."""

import os
import shutil

import numpy as np
import pytest
import soundfile
from huggingface_hub import constants
from support import noise, run, tiny_model

from espresso_ext import Encoder, EspressoError, EspressoWarning, Tokenizer, fit_quantizer, open_store

WAVE = noise(30_000), 16000
pytestmark = pytest.mark.filterwarnings("ignore:.*Only their dimension could be compared")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a folder's files in an offline cache of the hub, as a download leaves them."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)

    def publish(folder, name):
        repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / ("a" * 40), ignore=shutil.ignore_patterns(".*", "log"))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)

    return publish


def fitted(folder, encoder, layer=2, kind="kmeans", **options):
    """The folder of a quantizer that names no encoder."""
    frames = Encoder.load(encoder, layer)(noise(100_000, 1), 16000)
    fit_quantizer([frames], kind, codebook_size=16, **options).save(folder)
    return folder


@pytest.mark.parametrize(
    ("layer", "fitting", "options"),
    [
        (2, {}, {"duration_penalty": 2}),
        ("1+3", {"num_streams": 2}, {"duration_penalty": 2}),
        (2, {"kind": "mvq", "num_codebooks": 4}, {"beam": 1}),
    ],
)
def test_every_option_survives_saving_and_moving(tmp_path, tiny_encoder, layer, fitting, options):
    plain = {
        "quantizer": fitted(tmp_path / "q", tiny_encoder, layer, **fitting),
        "encoder": tiny_encoder,
        "layer": layer,
    }
    tokenizer = Tokenizer.load(**plain, **options)
    with pytest.warns(EspressoWarning, match="names its encoder by the path"):
        tokenizer.save(tmp_path / "saved")
    loaded = Tokenizer.load((tmp_path / "saved").rename(tmp_path / "moved"))
    assert repr(loaded) == repr(tokenizer)
    np.testing.assert_array_equal(loaded(WAVE), tokenizer(WAVE))
    assert (loaded(WAVE) != Tokenizer.load(**plain)(WAVE)).any()


@pytest.mark.full
def test_a_tokenizer_and_its_encoder_are_found_by_their_hub_names(tmp_path, tiny_encoder, publish):
    local = shutil.copytree(tiny_encoder, tmp_path / "local")
    publish(local, "me/encoder")
    tokenizer = Tokenizer.load(fitted(tmp_path / "q", local), encoder=local, layer=2, precision="int8", dedup=True)
    tokenizer.save("saved", encoder="me/encoder")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "saved").glob("*.*"))
    publish("saved", "me/tokens")
    for folder in ("local", "q", "saved"):
        shutil.rmtree(folder)

    loaded = Tokenizer.load("me/tokens")
    assert loaded.precision == "int8" and len(loaded.ids(WAVE)) < len(loaded(WAVE))
    np.testing.assert_array_equal(loaded.ids(WAVE), tokenizer.ids(WAVE))
    soundfile.write("talk.wav", *WAVE, "FLOAT")
    offline = os.environ | {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    run("steps/tokenize_audio.py", "me/tokens", "talk.wav", "tokens", env=offline)
    np.testing.assert_array_equal(open_store("tokens")["talk"], tokenizer(WAVE))


def test_another_encoder_and_an_unknown_name_are_refused(tmp_path, tiny_encoder, publish):
    tiny_model(tmp_path / "other", intermediate_size=64)
    publish("other", "me/other")
    tokenizer = Tokenizer.load(fitted(tmp_path / "q", tiny_encoder), encoder=tiny_encoder, layer=2)
    with pytest.raises(EspressoError, match="Name a copy of its own encoder"):
        tokenizer.save("saved", encoder="me/other")
    with pytest.raises(EspressoError, match="me/typo is not a folder here"):
        Tokenizer.load("me/typo")
    with pytest.raises(EspressoError, match="other/typo is missing"):
        Tokenizer.load("other/typo")
