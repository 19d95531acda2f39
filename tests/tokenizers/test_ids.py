"""A language model's ids: the same from Python as from convert_store.py, and kept by Tokenizer.save."""

import json
import pickle
import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inprocess import run_here
from support import make_store, noise

from espresso_ext import Encoder, EspressoError, Tokenizer, fit_quantizer, open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.stores.shorten import write_bpe

WAVE = noise(16_000), 16000


@pytest.fixture(scope="module")
def exp(tmp_path_factory):
    """Two quantizers of 8 codes on fbank, one with two codebooks, and a BPE model for the first."""
    folder, spec = tmp_path_factory.mktemp("ids"), Checkpoint.open("fbank").spec(1)
    features = make_store(folder / "feats", {"u": Encoder.load("fbank")(noise(64_000, 1), 16000)}, **spec.to_dict())
    for name, options in {"km": {}, "other": {"seed": 1}, "two": {"num_codebooks": 2}}.items():
        fit_quantizer(features, codebook_size=8, **options).save(folder / name)
    codes = {"u": Tokenizer.load(folder / "km")(noise(64_000, 1), 16000)}
    write_bpe(
        folder / "bpe.model", make_store(folder / "t", codes, codes=SavedQuantizer(folder / "km").codes), True, 30
    )
    return folder


@pytest.fixture(scope="module")
def tokenizer(exp):
    return Tokenizer.load(exp / "km", dedup=True, bpe=exp / "bpe.model")


@given(codes=st.lists(st.integers(0, 7)))
def test_ids_give_back_the_codes_without_repeats(tokenizer, codes):
    ids = tokenizer.codes_to_ids(codes)
    assert ids.dtype == np.int64 and ids.ndim == 1 and ids.max(initial=0) < tokenizer.vocab_size == 30
    assert tokenizer.ids_to_codes(torch.from_numpy(ids)).tolist() == [[code] for code, _ in groupby(codes)]


def test_a_repeat_of_several_codebooks_is_that_of_a_whole_frame(exp):
    tokenizer = Tokenizer.load(exp / "two", dedup=True)
    assert tokenizer.codes_to_ids([[1, 2], [1, 2], [1, 3]]).tolist() == [[1, 2], [1, 3]]
    assert tokenizer.ids(noise(10), 16000).shape == tokenizer.ids_to_codes([]).shape == (0, 2)


def test_each_setting_survives_saving_moving_and_pickling(exp, tokenizer, tmp_path):
    lengths = []
    for each in (tokenizer, Tokenizer.load(exp / "km", dedup=True), Tokenizer.load(exp / "km")):
        each.save(tmp_path / "saved")  # This replaces the one before.
        moved = shutil.copytree(tmp_path / "saved", tmp_path / str(len(lengths)))
        for again in (Tokenizer.load(moved), pickle.loads(pickle.dumps(each))):
            np.testing.assert_array_equal(again.ids(WAVE), each.ids(WAVE))
        assert not any(str(exp).encode() in file.read_bytes() for file in moved.glob("*.*"))
        lengths.append(len(each.ids(WAVE)))
    assert lengths[0] < lengths[1] < lengths[2] == len(tokenizer(WAVE))
    (tmp_path / "0/ids.model").unlink()
    with pytest.raises(EspressoError, match=r"ids\.model is missing"):
        Tokenizer.load(tmp_path / "0")


@pytest.mark.parametrize(
    ("name", "dedup", "bpe", "message"),
    [
        ("km", None, "bpe.model", "dedup=True"),
        ("other", True, "bpe.model", "another quantizer's tokens"),
        ("two", True, "bpe.model", "single codebook"),
        ("km", True, "bpe.json", "not a BPE model"),
        ("km", True, "typo.model", "not a file"),
    ],
)
def test_a_wrong_bpe_model_is_refused(exp, name, dedup, bpe, message):
    with pytest.raises(EspressoError, match=message):
        Tokenizer.load(exp / name, dedup=dedup, bpe=exp / bpe)


def test_ids_that_stand_for_no_codes_are_refused(tokenizer):
    for ids, message in [
        ([3, 0], "<unk>"),
        ([30], "0 to 29"),
        ([-1], "padding"),
        ([[1, 2]], "shape"),
        ([1.0], "float"),
    ]:
        with pytest.raises(EspressoError, match=message):
            tokenizer.ids_to_codes(ids)


@pytest.mark.full
def test_the_ids_of_an4s_test_set_are_those_of_convert_store(an4, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_here("egs/an4/local/prepare.py", an4, "data")
    run_here("steps/dump_features.py", "--encoder", tiny_encoder, "--layer", 1, "data/dev", "feats")
    fit_quantizer("feats", codebook_size=50).save("km")
    run_here("steps/tokenize_audio.py", "km", "data/test", "test")
    run_here("utils/convert_store.py", "--to", "jsonl", "--dedup", "--bpe-size", 300, "test", "short")
    tokenizer, codes = Tokenizer.load("km", dedup=True, bpe="short/bpe.model"), open_store("test")
    rows, audio = map(json.loads, Path("short/test.jsonl").read_text().splitlines()), DataDir(Path("data/test")).audio
    written = {row["id"]: row["codes"] for row in rows}
    assert len(written) == 130 and written == {key: tokenizer.ids(each.source).tolist() for key, each in audio.items()}
    for key, ids in written.items():
        assert tokenizer.ids_to_codes(ids).tolist() == [row for row, _ in groupby(codes[key].tolist())]
