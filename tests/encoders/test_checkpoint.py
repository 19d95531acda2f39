"""Finding and describing an encoder. The hub is a small local server with the hub's protocol."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import transformers
from huggingface_hub import constants, hf_hub_download
from support import noise

from espresso_ext import Encoder, EspressoError
from espresso_ext.encoders.checkpoints import fingerprints
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.checkpoints.kinds import FBANK, KINDS, Kind
from espresso_ext.encoders.checkpoints.transformers_files import AUDIO_DEFAULTS
from espresso_ext.runtime.files import digest, digest_files

DEFAULTS = {name: kind.defaults for name, kind in KINDS.items() if name != FBANK}
WAVLM = {"config.json": {"model_type": "wavlm"}, "model.safetensors": "weights"}
RAW_AUDIO = {"preprocessor_config.json": {"do_normalize": False}}


def write_model(folder, files):
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value))
    return str(folder)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `hub.files` as the model me/model, and lists the files that were downloaded."""
    state = SimpleNamespace(files={}, downloads=[], requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests += 1
            name = self.path.rpartition("/")[2]
            body = json.dumps(state.files.get(name)).encode()
            self.send_response(200 if name in state.files else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(name.encode() + body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            if name not in state.files:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return name, body

        def do_GET(self):
            name, body = self.do_HEAD()
            state.downloads.append(name)
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield state
        server.shutdown()


@pytest.mark.parametrize("kind", DEFAULTS)
def test_our_defaults_are_those_of_transformers_config_class(kind):
    theirs = json.loads(json.dumps(transformers.AutoConfig.for_model(kind).to_dict()))
    assert DEFAULTS[kind] == {key: theirs[key] for key in DEFAULTS[kind]}
    assert AUDIO_DEFAULTS.items() <= transformers.Wav2Vec2FeatureExtractor().to_dict().items()


@pytest.mark.parametrize("kind", DEFAULTS)
def test_a_config_that_names_only_its_type_gets_the_defaults(tmp_path, kind):
    checkpoint = Checkpoint.open(write_model(tmp_path, WAVLM | {"config.json": {"model_type": kind}}))
    assert (checkpoint.dim, checkpoint.hop) == ({"whisper": 384, "wav2vec2-bert": 1024}.get(kind, 768), 320)
    assert checkpoint.config.get("max_bucket_distance") == (800 if kind == "wavlm" else None)


def test_a_new_type_takes_one_entry_in_the_table(tiny_encoder, tmp_path, monkeypatch):
    config = json.loads((tiny_encoder / "config.json").read_text())
    config |= {"model_type": "new", "width": config.pop("hidden_size"), "conv_stride": None}
    weights = safetensors.numpy.load_file(tiny_encoder / "model.safetensors")
    safetensors.numpy.save_file({f"new.{name}": each for name, each in weights.items()}, tmp_path / "model.safetensors")
    known = KINDS["wav2vec2"]
    strides = {"conv_stride": known.defaults["conv_stride"]}
    monkeypatch.setitem(KINDS, "new", Kind(known.class_path, {}, {"hidden_size": "width"}, strides, {r"^new\.": ""}))
    folder = write_model(tmp_path, {"config.json": config, "preprocessor_config.json": {"do_normalize": True}})
    found, expected = (Encoder.load(each, 2)(noise(4000), 16000) for each in (folder, tiny_encoder))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "edit",
    [
        {"config.json": {"model_type": "wavlm", "do_stable_layer_norm": True}},
        {"preprocessor_config.json": {"do_normalize": False, "padding_value": 1}},
    ],
)
def test_an_edited_config_changes_its_fingerprint_and_not_that_of_the_weights(tmp_path, edit):
    before = Checkpoint.open(write_model(tmp_path, WAVLM | RAW_AUDIO))
    after = Checkpoint.open(write_model(tmp_path, edit))
    assert after.config_id != before.config_id
    assert after.spec(1).weights == digest([digest_files(tmp_path / "model.safetensors"), False, 16000])


def test_large_weights_are_hashed_once_and_again_after_a_change_that_keeps_size_and_time(tmp_path, monkeypatch):
    file, hashed = tmp_path / "weights", []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(fingerprints, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(fingerprints, "digest_files", lambda *files: hashed.append(files) or digest_files(*files))
    for count, text in enumerate(["first", "other"], 1):
        (tmp_path / "new").write_text(text)
        os.utime((tmp_path / "new").replace(file), (0, 0))
        assert [fingerprints.digest_large_files([file]) for _ in range(2)] == [digest_files(file)] * 2
        assert len(hashed) == count


def test_a_cache_that_automodel_filled_gets_its_preprocessor_config(hub, monkeypatch):
    hub.files = WAVLM | RAW_AUDIO
    for name in WAVLM:
        hf_hub_download("me/model", name)
    with monkeypatch.context() as offline, pytest.raises(EspressoError, match=r"did not give its preprocessor_config"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        Checkpoint.open("me/model")
    checkpoint = Checkpoint.open("me/model")
    assert not checkpoint.normalize and not checkpoint.warnings


SHARDS = {"model.safetensors.index.json": {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}}
SHARDS |= {"1.safetensors": 1, "2.safetensors": 2}


@pytest.mark.parametrize("needed", [{"model.safetensors": 0}, SHARDS, {"pytorch_model.bin": 0}])
def test_only_the_needed_weights_are_downloaded_and_a_second_run_needs_no_network(hub, needed):
    others = {
        "pytorch_model.bin": 0,
        "model.fp32-00001-of-00002.safetensors": 0,
        "model.safetensors.index.fp32.json": 0,
    }
    hub.files = {"config.json": {"model_type": "wavlm"}} | others | needed
    checkpoint, requests = Checkpoint.open("me/model"), hub.requests
    assert hub.downloads == ["config.json", *needed]
    assert [file.name for file in checkpoint.files] == [name for name in needed if "index" not in name]
    assert Checkpoint.open("me/model") == checkpoint and hub.requests == requests
    assert "has no preprocessor_config.json" in checkpoint.warnings[0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "is a bert model"),
        ({"model_type": "hubert", "hidden_act": "relu"}, "hidden_act = relu"),
        ({"model_type": "wav2vec2-bert", "position_embeddings_type": "rotary"}, "position_embeddings_type = rotary"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(hub, config, message):
    hub.files = WAVLM | {"config.json": config}
    with pytest.raises(EspressoError, match=message):
        Checkpoint.open("me/model")
    assert hub.downloads == ["config.json"]
