"""Frames like Whisper's, of which a few are many times as large as the others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext import fit_quantizer, load_quantizer
from espresso_ext.quantizers.outliers import clip_outliers
from espresso_ext.quantizers.train import measure


def frames(seed, share=0.03, count=2000):
    """Frames, the same with outliers in two of their dimensions, and which rows those are."""
    random = np.random.default_rng(seed)
    clean = (random.standard_normal((count, 8)) / np.arange(1, 9) ** 0.5 + 5).astype(np.float32)
    is_outlier, spoilt = random.random(count) < share, clean.copy()
    spoilt[is_outlier, :2] += random.uniform(10, 100, (is_outlier.sum(), 1)) * [1, -0.5]
    return clean, spoilt, is_outlier


def error(found, expected):
    return np.square(found - expected).sum() / np.square(expected - expected.mean(0)).sum()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("kmeans", {}),
        ("kmeans", {"num_codebooks": 2}),
        ("kmeans", {"num_codebooks": 2, "layout": "product"}),
        ("kmeans", {"num_streams": 2}),
        pytest.param("mvq", {"num_codebooks": 2}, marks=pytest.mark.full),
        pytest.param("repcodec", {"steps": 30, "width": 16}, marks=pytest.mark.full),
    ],
)
def test_outliers_take_few_codes_and_the_error_is_that_of_the_other_frames(tmp_path, kind, options):
    (clean, spoilt, _), (clean_dev, dev, is_outlier) = frames(0), frames(1)
    fit_quantizer(spoilt, kind, codebook_size=40, **options).save(tmp_path)
    quantizer, reference = load_quantizer(tmp_path), fit_quantizer(clean, kind, codebook_size=40, **options)
    codes = quantizer.encode(dev)
    assert len(set(codes[is_outlier, 0])) <= 3
    utterances = np.split(dev, 4)  # RepCodec codes a frame from its neighbours, so the cuts matter.
    decoded = np.concatenate([quantizer.decode(quantizer.encode(each)) for each in utterances])
    ordinary = error(decoded[~is_outlier], dev[~is_outlier])
    assert ordinary < 1.1 * error(reference.decode(reference.encode(clean_dev)), clean_dev)
    assert measure(quantizer, utterances)[0] == pytest.approx(ordinary, rel=1e-4)


@given(st.integers(0, 1000), st.floats(0.005, 0.1))
def test_clipping_moves_the_outliers_and_no_other_frame(seed, share):
    clean, spoilt, is_outlier = frames(seed, share)
    before = np.stack([clean, spoilt])
    assert not clip_outliers(clean) and (clean == before[0]).all()
    assert clip_outliers(spoilt) and ((spoilt != before[1]).any(1) == is_outlier).all()


def test_speech_between_digital_silence_is_no_outlier():
    mostly_silent = frames(0)[0]
    mostly_silent[100:] = -23
    assert not clip_outliers(mostly_silent)
