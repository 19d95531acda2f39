"""Streams of codes with a duration penalty, from the features to a recognizer."""

import numpy as np
import pytest
from support import refusal, run

from espresso_ext import Recognizer, open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.token_metrics.measure import read_measures


@pytest.mark.full
def test_a_recognizer_tokenizes_as_its_training_tokens_were_made(exp, tiny_encoder, tmp_path):
    data, ali, graph = exp.work / "data/dev", exp.gmm / "ali/dev", exp.gmm / "graph"
    names = ("feats", "quantizer", "tokens", "am", "decode", "score", "recognizer")
    feats, quantizer, tokens, am, decode, score, packed = (tmp_path / name for name in names)
    run("steps/dump_features.py", "--encoder", tiny_encoder, "--precision", "fp32", "--layer", "1+3", data, feats)
    run("steps/train_quantizer.py", "--codebook-size", 16, feats, quantizer)
    run("steps/tokenize_features.py", "--duration-penalty", 1.5, quantizer, feats, tokens)
    small = ["--hidden-size", 16, "--num-layers", 2, "--epochs", 1]
    others = ["--sets", "train,test", quantizer, exp.work / "data/{set}", tmp_path / "{set}"]
    run("steps/tokenize_audio.py", "--duration-penalty", 1.5, *others)
    train, test = [tmp_path / "train", exp.gmm / "ali/train"], [exp.work / "data/test", tmp_path / "decode-test"]
    run("steps/train_am.py", *small, "--quantizer", quantizer, *train, tokens, ali, am)
    for inputs, lattices in ((tokens, decode), (tmp_path / "test", test[1])):
        run("steps/decode.py", "--beam", 6, graph, am, inputs, lattices)
    run("steps/score.py", "--min-lmwt", 10, "--max-lmwt", 10, data, decode, *test, score)
    run("steps/pack_recognizer.py", "--quantizer", quantizer, graph, am, decode, score, packed)

    audio, stored = DataDir(data).audio, open_store(tokens)
    found = Recognizer.load(packed)._front_end.encode_audio(list(audio.values()))
    for key, codes in zip(audio, found, strict=True):
        np.testing.assert_array_equal(codes, stored[key])

    # With next to no noise, the codes stay as they are only if they are computed again with the same penalty.
    measured = ["--snr", 100, "--data-dir", data, "--quantizer", quantizer, "--features", feats]
    run("steps/measure_tokens.py", *measured, tokens, tmp_path / "measures")
    assert read_measures(tmp_path / "measures")["noise_agreement"] > 0.95

    run("steps/tokenize_features.py", quantizer, feats, tokens)
    assert "--duration-penalty 1.5" in refusal("steps/decode.py", graph, am, tokens, tmp_path / "refused")
