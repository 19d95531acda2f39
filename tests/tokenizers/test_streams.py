"""Several layers side by side, with a stream of codes for each."""

import pickle
import re

import numpy as np
import pytest
import soundfile
import torch
from support import make_data_dir, refusal, run

from espresso_ext import Encoder, EspressoError, Tokenizer, fit_quantizer, load_quantizer, open_store
from espresso_ext.acoustic.embedding import tie_to_codebooks
from espresso_ext.quantizers.export import EXPORTERS
from espresso_ext.report import plots

SMALL = {"kmeans": {}, "mvq": {"num_codebooks": 2}, "repcodec": {"steps": 2, "width": 8}}


@pytest.fixture(scope="module")
def exp(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("streams")
    data = make_data_dir(folder / "data", [30_000, 100, 50_000])
    options = ["--encoder", tiny_encoder, "--precision", "fp32", "--layer", "3,1+3,1"]
    run("steps/dump_features.py", *options, data, folder / "feats{layer}")
    run("steps/train_quantizer.py", "--codebook-size", 8, folder / "feats1+3", folder / "q")
    return folder


def test_the_features_are_the_layers_side_by_side(exp, tiny_encoder):
    both, encoders = open_store(exp / "feats1+3"), [Encoder.load(tiny_encoder, layer) for layer in (1, 3, "1+3")]
    assert (both.spec.layer, both.spec.dim, both.width, encoders[2].dim) == ("1+3", 96, 96, 96)
    for number, key in enumerate(both):
        first, third, together = (encoder(exp / f"data/{number}.wav") for encoder in encoders)
        apart = np.hstack([open_store(exp / name)[key] for name in ("feats1", "feats3")])
        for found in (both[key], together, apart):
            np.testing.assert_array_equal(found, np.hstack([first, third]))


@pytest.mark.parametrize("penalty", [0, 1])
def test_each_stream_has_the_codes_that_its_layer_gets_alone(exp, penalty):
    expected = []
    for name in ("feats1", "feats3"):
        alone = fit_quantizer(exp / name, codebook_size=8)
        alone.duration_penalty = penalty
        expected.append(np.concatenate([alone.encode(frames) for frames in open_store(exp / name).values()]))
    tokenizer, files = Tokenizer.load(exp / "q", duration_penalty=penalty), sorted(exp.glob("data/*.wav"))
    codes, _ = tokenizer.encode_batch([soundfile.read(file)[0] for file in files], rate=16000)
    np.testing.assert_array_equal(np.concatenate([tokenizer(file) for file in files]), np.hstack(expected))
    np.testing.assert_array_equal(codes[codes >= 0].view(-1, 2), np.hstack(expected))


def test_the_steps_store_the_streams_and_refuse_other_layers(exp, tmp_path):
    run("steps/tokenize_features.py", exp / "q", exp / "feats1+3", tmp_path / "tokens")
    tokens = open_store(tmp_path / "tokens")
    assert tokens.spec.bit_rate == 2 * 3 * 50
    np.testing.assert_array_equal(tokens["u00"], Tokenizer.load(exp / "q")(exp / "data/0.wav"))
    assert "Use --layer 1+3" in refusal("steps/tokenize_features.py", exp / "q", exp / "feats3", tmp_path / "bad")
    assert "rising order" in refusal("steps/dump_features.py", "--layer", "3+1", exp / "data", tmp_path / "bad")


@pytest.mark.parametrize("kind", ["kmeans", "mvq", pytest.param("repcodec", marks=pytest.mark.full)])
def test_streams_of_any_kind_are_saved_pickled_and_decoded(kind, tmp_path):
    frames = np.random.default_rng(0).standard_normal((300, 12), np.float32)
    both = fit_quantizer([frames], kind, codebook_size=8, num_streams=2, **SMALL[kind])
    alone = [(fit_quantizer([x], kind, codebook_size=8, **SMALL[kind]), x) for x in np.hsplit(frames, 2)]
    expected = np.hstack([each.encode(x) for each, x in alone])
    both.save(tmp_path / "q")
    for each in (both, load_quantizer(tmp_path / "q"), pickle.loads(pickle.dumps(both))):
        np.testing.assert_array_equal(each.encode(frames), expected)
    np.testing.assert_array_equal(both.decode(expected), np.hstack([each.decode(each.encode(x)) for each, x in alone]))
    if kind == "mvq":
        assert [each.beam for each in load_quantizer(tmp_path / "q", beam=3).streams] == [3, 3]
    for export in EXPORTERS.values():
        with pytest.raises(EspressoError, match="of one layer, and this is Streams"):
            export(both, tmp_path / "exported")


def test_tied_embeddings_weigh_the_streams_alike_whatever_their_scale(tmp_path):
    frames = np.random.default_rng(0).standard_normal((300, 12), np.float32) * np.float32([1, 100]).repeat(6)
    fit_quantizer([frames], codebook_size=8, num_streams=2).save(tmp_path / "q")
    tie_to_codebooks(embedding := torch.nn.Embedding(16, 12), load_quantizer(tmp_path / "q").centred_codebooks())
    first, second = (each.norm().item() for each in embedding.weight.split(8))
    assert first == pytest.approx(second, rel=1e-3)


def test_the_report_plots_streams_to_the_right_of_single_layers():
    figure = plots.by_layer([{"layer": layer, "quantizer": "q", "x": 0.5} for layer in ("5+9", 11, 7)], "x", "x")
    places = {label: float(x) for x, label in re.findall(r'<text[^>]* x="([\d.]+)"[^>]*>([^<]*)<', figure)}
    assert places["7"] < places["11"] < places["5+9"]


def test_bad_streams_are_refused(exp, tiny_encoder):
    for layer, message in [("3+1", "rising"), ("1+1", "rising"), ([1, 3], "rising"), ("1+30", "no layer 30")]:
        with pytest.raises(EspressoError, match=message):
            Encoder.load(tiny_encoder, layer)
    with pytest.raises(EspressoError, match="no layers to make the streams"):
        Encoder.load("fbank", "1+3")
    with pytest.raises(EspressoError, match="32 codebooks in all"):
        fit_quantizer(exp / "feats1+3", num_codebooks=17)
    with pytest.raises(EspressoError, match="and num_streams=2"):
        fit_quantizer(exp / "feats1+3", num_streams=3)
    with pytest.raises(EspressoError, match="cannot be split into 5"):
        fit_quantizer([np.ones((20, 12))], num_streams=5)
