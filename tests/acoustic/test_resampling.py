"""Another tool's tokens, at any rate."""

import math
from dataclasses import replace
from fractions import Fraction

import kaldi_native_io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, refusal, run

from espresso_ext import open_store
from espresso_ext.acoustic.inputs import with_spec_of_model
from espresso_ext.acoustic.model import load_model
from espresso_ext.acoustic.resampling import Resampling
from espresso_ext.acoustic.targets import GraphedFrames, LabelledFrames
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.convert import copy_store
from espresso_ext.stores.spec import CodeSpec, FrameSpec

LABELS = {"tree": "t", "num_pdfs": 12, "frame_shift": 0.01}


def write_tokens(file, tokens):
    rows = (f"{key} {' '.join(','.join(map(str, row)) for row in codes)}\n" for key, codes in tokens.items())
    file.write_text("".join(rows))
    return file


def foreign_set(folder, name, hertz, utterances):
    """Two codebooks, as text. The pdf follows from the first code and, at 12.5 Hz, from the half of the token."""
    random, tokens, pdfs = np.random.default_rng(len(name)), {}, {}
    for number in range(utterances):
        phones = random.integers(6, size=random.integers(8, 14))  # Each lasts 80 ms.
        first = phones[(np.arange(int(len(phones) * 0.08 * hertz + 1e-6)) / hertz / 0.08 + 1e-6).astype(int)]
        tokens[f"u{number}"] = np.column_stack([first, random.integers(6, size=len(first))])
        halves = np.tile([0] * 4 + [6] * 4, len(phones)) * (hertz == 12.5)
        pdfs[f"u{number}"] = (phones.repeat(8) + halves).astype(np.int32)[:, None]
    return write_tokens(folder / f"{name}.txt", tokens), make_store(folder / f"ali-{name}", pdfs, LABELS).path


@given(st.sampled_from(["25/4", "25/2", "43/2", "25", "40", "75", "86", "100", "150"]), st.integers(1, 400))
def test_each_frame_gets_the_tokens_of_its_own_time_and_none_is_lost(hertz, count):
    step = Fraction(hertz) / 50
    spec = replace(FrameSpec.foreign(1, float(1 / Fraction(hertz))), codes=CodeSpec("foreign", 1, 400, "unnamed"))
    frames = Resampling.of(spec)(np.arange(count)[:, None])
    starts = [frame * step for frame in range(math.ceil(count / step))]
    assert frames[:, 0].tolist() == [int(start) for start in starts]
    assert frames[:, -1].tolist() == [int(start % 1 * 8) for start in starts]
    assert set(frames[:, :-1].flat) == set(range(count))


def test_our_own_tokens_at_a_multiple_of_10_ms_are_not_resampled():
    for shift in (0.01, 0.02, 0.04):
        assert Resampling.of(FrameSpec("enc", "w", 9, 8, shift, CodeSpec("kmeans", 1, 8, "q"))) is None


@pytest.mark.parametrize("hertz", [12.5, 25, 50, 75])
def test_tokens_of_any_rate_get_two_pdfs_for_each_20_ms(tmp_path, hertz):
    tokens, alignments = foreign_set(tmp_path, "dev", hertz, 5)
    data = LabelledFrames.open(tokens, alignments, 1 / hertz)
    assert (data.spec.frame_shift, data.spec.codes.codebook_size, data.ratio) == (1 / hertz, 8, 2)
    for key, pdfs in open_store(alignments).items():
        assert np.array_equal(data.targets(key), pdfs[:, 0])
        assert np.array_equal(data.inputs[key][:, 0], pdfs[::2, 0] % 6)


@pytest.mark.parametrize("hertz", [12.5, 75])
def test_tokens_of_any_rate_fit_numerators_at_20_ms_and_a_teacher_at_another_rate(tmp_path, hertz):
    tokens, alignments = foreign_set(tmp_path, "dev", hertz, 5)
    pdfs = {key: each[::2] for key, each in open_store(alignments).items()}
    coarse = make_store(tmp_path / "coarse", pdfs, LABELS | {"frame_shift": 0.02})
    inputs = open_store(tokens, frame_shift=1 / hertz, codebook_size=6)
    data = GraphedFrames(inputs, dict.fromkeys(pdfs, "graph"), tmp_path, 12, coarse)
    assert data.lengths == coarse.lengths()
    (tmp_path / "teacher").mkdir()
    teacher, _ = foreign_set(tmp_path / "teacher", "dev", 25, 1)
    data.lengths = {"u0": data.lengths["u0"]}
    with pytest.raises(EspressoError, match="--to store --frame-shift"):
        data.add_teacher(teacher)
    copy_store(open_store(teacher, frame_shift=0.04), tmp_path / "timed")
    data.add_teacher(tmp_path / "timed")
    assert data.teacher.spec.frame_shift == 0.04


def test_a_missing_or_wrong_frame_shift_or_codebook_size_is_refused(tmp_path):
    paths = foreign_set(tmp_path, "dev", 12.5, 5)
    with pytest.raises(EspressoError, match="Give --frame-shift"):
        LabelledFrames.open(*paths)
    for wrong in (0.02, 0.04):
        with pytest.raises(EspressoError, match=r"there is a frame every 0\.08 s"):
            LabelledFrames.open(*paths, wrong)
    with pytest.raises(EspressoError, match="5 is not a token from 0 to 4"):
        LabelledFrames.open(*paths, 0.08, 5)
    model = LabelledFrames.open(*paths, 0.08).spec
    with pytest.raises(EspressoError, match=r"every 0\.04 s, but am was trained on one every 0\.08 s"):
        with_spec_of_model(open_store(paths[0], frame_shift=0.04), model, "am")
    assert "0.08 for 12.5 Hz" in refusal("steps/train_am.py", "--frame-shift", 12.5, *paths, *paths, tmp_path / "am")


def test_tokens_in_kaldis_float_matrices_are_not_taken_for_features(tmp_path):
    tokens, alignments = foreign_set(tmp_path, "dev", 25, 3)
    with kaldi_native_io.FloatMatrixWriter(f"ark:{tmp_path}/dev.ark") as writer:
        for key, codes in open_store(tokens).items():
            writer.write(key, codes.astype(np.float32))
    assert LabelledFrames.open(tmp_path / "dev.ark", alignments, 0.04).spec.codes.codebook_size == 8


def test_the_frame_shift_of_another_tools_features_is_inferred_from_their_alignments(tmp_path):
    with kaldi_native_io.FloatMatrixWriter(f"ark:{tmp_path}/dev.ark") as writer:
        writer.write("u", np.full((50, 3), 0.5, np.float32))
    alignments = make_store(tmp_path / "ali", {"u": np.zeros((50, 1), np.int32)}, LABELS)
    assert LabelledFrames.open(tmp_path / "dev.ark", alignments.path).spec.frame_shift == 0.01


def test_a_store_keeps_the_frame_shift_and_the_codebook_size(tmp_path):
    tokens, _ = foreign_set(tmp_path, "dev", 75, 3)
    run("utils/convert_store.py", "--to=store", "--frame-shift=1/75", "--codebook-size=1024", tokens, tmp_path / "out")
    store = open_store(tmp_path / "out", frame_shift=0.0133)
    assert store.spec.bit_rate == pytest.approx(1500)
    assert all(np.array_equal(store[key], codes) for key, codes in open_store(tokens).items())
    with pytest.raises(EspressoError, match=r"every 0\.0133333 s, not 0\.02"):
        open_store(tmp_path / "out", frame_shift=0.02)


@pytest.mark.full
@pytest.mark.parametrize(("hertz", "tied"), [(12.5, False), (75, True)])
def test_a_model_learns_foreign_tokens_and_scores_every_10_ms(tmp_path, hertz, tied):
    train, dev = foreign_set(tmp_path, "train", hertz, 60), foreign_set(tmp_path, "dev", hertz, 8)
    np.save(tmp_path / "vectors.npy", np.random.default_rng(0).standard_normal((2, 6, 16)))
    options = ["--codebook-size=6", f"--codebooks={tmp_path}/vectors.npy"] * tied
    options += [f"--frame-shift=1/{hertz}", "--hidden-size=32", "--epochs=8", "--max-tokens=200", "--mask-prob=0"]
    run("steps/train_am.py", *options, *train, *dev, tmp_path / "am")
    model = load_model(tmp_path / "am/final.pt")
    assert model.frame_shift == 0.01
    done = run("steps/dump_posteriors.py", tmp_path / "am", dev[0], f"ark:{tmp_path}/scores.ark")
    assert f"is taken to have a frame every {1 / hertz:g} s" in done.stderr
    best = {
        key: (rows + np.log(model.state_prior)).argmax(1) for key, rows in open_store(tmp_path / "scores.ark").items()
    }
    assert np.concatenate([best[key] == pdfs[:, 0] for key, pdfs in open_store(dev[1]).items()]).mean() > 0.95
