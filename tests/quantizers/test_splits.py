"""A quantizer is trained on nothing that is held out."""

import numpy as np
import pytest
from inprocess import refusal_here, run_here
from support import blobs, make_store

from espresso_ext import EspressoError, fit_quantizer, load_quantizer
from espresso_ext.data.tables import write_table
from espresso_ext.stores.held_out import refuse_held_out

STEP = ("steps/train_quantizer.py", "--codebook-size", 4)
FAR = blobs(50, 9) + 1e4
"""Frames that would get a centroid of their own."""


def store_of_splits(folder, splits):
    store = make_store(folder, {"a": blobs(50, 1), "b": blobs(60, 2), "copy": FAR + 1e-3, "far": FAR})
    write_table(folder / "utt2split", splits)
    return store


def largest_centroid(quantizer):
    return quantizer.decode(np.arange(4)[:, None]).max()


def test_only_the_training_split_is_fitted_on_without_its_copies_of_test(tmp_path):
    store = store_of_splits(tmp_path / "feats", {"a": "train", "b": "train", "copy": "train", "far": "test"})
    printed = run_here(*STEP, store.path, tmp_path / "km")
    assert "from 110 frames" in printed and "1 of other splits than train and 1 that are held out too" in printed
    assert largest_centroid(load_quantizer(tmp_path / "km")) < 2000
    assert largest_centroid(fit_quantizer(store.path, codebook_size=4)) < 2000


def test_utterances_with_no_split_are_train_beside_a_test_split(tmp_path):
    store = store_of_splits(tmp_path / "feats", {"far": "test"})
    assert largest_centroid(fit_quantizer(store, codebook_size=4)) < 2000


def test_a_store_of_several_splits_without_train_is_refused(tmp_path):
    store = store_of_splits(tmp_path / "feats", {"a": "dev", "b": "dev", "copy": "test", "far": "test"})
    assert "holds the splits dev, test, and none of them is train" in refusal_here(*STEP, store.path, tmp_path / "km")


def test_the_same_features_cannot_be_both_trained_on_and_held_out(tmp_path):
    store = make_store(tmp_path / "feats", {"a": blobs(50, 1)})
    assert "is held out too" in refusal_here(*STEP, "--valid", store.path, store.path, tmp_path / "km")


def test_a_models_training_inputs_may_share_ids_with_dev_but_not_utterances(tmp_path):
    codes = np.random.default_rng(0).integers(30, size=(3, 40, 1), dtype=np.uint8)
    train = make_store(tmp_path / "train", {"a": codes[0], "b": codes[1]})
    refuse_held_out(train, other := make_store(tmp_path / "other", {"a": codes[2]}))
    with pytest.raises(EspressoError, match=r"1 utterances of the dev set.* too: b\."):
        refuse_held_out(train, make_store(tmp_path / "dev", {"a": codes[2], "b": codes[1]}))
    write_table(train.path / "utt2split", {"a": "train", "b": "test"})
    with pytest.raises(EspressoError, match="also holds dev or test utterances: b"):
        refuse_held_out(train, other)
