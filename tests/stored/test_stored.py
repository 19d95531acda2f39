"""What earlier commits stored opens whole, and gives the results that their own code gave. See README.md."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from espresso_ext import Recognizer, Tokenizer, load_quantizer, open_store
from espresso_ext.acoustic import model
from espresso_ext.acoustic.ensemble import Ensemble
from espresso_ext.quantizers import header
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.recognition import packing
from espresso_ext.stores import arrays, shorten

HERE = Path(__file__).parent
RESULTS = {
    f"{file.parent.name}/{name}": result
    for file in sorted(HERE.glob("*/results.json"))
    for name, result in json.loads(file.read_text()).items()
}


def stored(prefix):
    return [name for name in RESULTS if Path(name).name.startswith(prefix)]


def read_json(name, file):
    return json.loads((HERE / name / file).read_text())


@pytest.mark.parametrize("name", stored("store"))
def test_a_store_gives_its_frames(name):
    store, described = open_store(HERE / name), read_json(name, "store.json")
    assert list(store) == list(RESULTS[name])
    assert (store.id, store.spec.to_dict()) == (described["id"], described["source"]["spec"])
    for key, expected in RESULTS[name].items():
        np.testing.assert_allclose(store[key][::8, :2].astype(float), expected, atol=1e-4)


@pytest.mark.parametrize("name", stored("quantizer"))
def test_a_quantizer_gives_its_codes_and_keeps_its_id_when_saved_again(name, tmp_path):
    load_quantizer(HERE / name).save(tmp_path / "again")
    for folder in (HERE / name, tmp_path / "again"):
        quantizer, saved = load_quantizer(folder), SavedQuantizer(folder)
        codes = quantizer.encode(np.random.RandomState(0).normal(-4, 5, (12, quantizer.dim)).astype(np.float32))
        assert codes.tolist() == RESULTS[name]["codes"]
        np.testing.assert_allclose(quantizer.decode(codes)[:, :2], RESULTS[name]["decoded"], atol=1e-3)
        assert replace(saved.features, codes=saved.codes).to_dict() == read_json(name, "quantizer.json")["tokens"]
        assert quantizer.beam == read_json(name, "quantizer.json").get("beam", 8)


@pytest.mark.parametrize("name", stored("tokenizer"))
def test_a_tokenizer_gives_its_ids(name):
    assert Tokenizer.load(HERE / name).ids(HERE / "tones.wav").tolist() == RESULTS[name]


@pytest.mark.parametrize("name", stored("final"))
def test_a_model_gives_its_scores(name):
    ensemble = Ensemble.load([HERE / name], None).with_prior(None)
    [(_, scores)] = ensemble.scores([("codes", np.arange(8)[:, None])], torch.device("cpu"))
    np.testing.assert_allclose(scores[:, :4], RESULTS[name], atol=1e-3)


@pytest.mark.parametrize("name", stored("recognizer"))
def test_a_recognizer_gives_its_words_and_their_times(name, tmp_path):
    detected_speech = read_json(name, "recognizer.json")["version"] > 1  # The first release had no detector.
    recognizer = Recognizer.load(shutil.copytree(HERE / name, tmp_path / "moved"), detect_speech=detected_speech)
    words, lines = recognizer(HERE / "tones.wav").words, [line.split() for line in RESULTS[name].splitlines()]
    assert len(lines) >= 2 and [word.word for word in words] == [line[4] for line in lines]
    expected = [[float(line[column]) for column in (2, 3, 5)] for line in lines]
    np.testing.assert_allclose([[word.start, word.duration, word.confidence] for word in words], expected, atol=0.006)


def test_every_format_version_has_a_stored_file():
    for prefix, module in {"store": arrays, "quantizer": header, "recognizer": packing}.items():
        versions = {read_json(name, f"{prefix}.json")["version"] for name in stored(prefix)}
        assert versions == set(range(1, module.VERSION + 1))
    versions = {read_json(name, "ids.json")["version"] for name in stored("tokenizer")}
    assert versions == set(range(1, shorten.VERSION + 1))
    versions = {torch.load(HERE / name, weights_only=True)["version"] for name in stored("final")}
    assert versions == set(range(1, model.VERSION + 1))
