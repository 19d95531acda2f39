import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, refusal

from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.spec import CodeSpec


def labelled(folder, frames, pdfs, quantizer="q"):
    make_store(folder / "inputs", {"u": np.zeros((frames, 1), np.uint8)}, codes=CodeSpec("kmeans", 1, 8, quantizer))
    source = {"tree": "t", "num_pdfs": 999, "frame_shift": 0.01}
    make_store(folder / "ali", {"u": np.array(pdfs, np.int32)[:, None]}, source)
    return LabelledFrames.open(folder / "inputs", folder / "ali")


@given(st.integers(400, 50_000))
def test_each_encoder_frame_gets_the_two_pdfs_of_its_own_time(samples):
    frames, labels = (samples - 400) // 320 + 1, (samples - 400) // 160 + 1
    with tempfile.TemporaryDirectory() as folder:
        targets = labelled(Path(folder), frames, range(labels)).targets("u")
    assert list(targets) == [*range(2 * frames - 1), labels - 1]


@given(st.integers(1, 50), st.integers(-8, 8))
def test_lengths_are_reconciled_within_two_frames_and_refused_beyond(frames, drift):
    labels = max(2 * frames + drift, 1)
    with tempfile.TemporaryDirectory() as folder:
        if abs(labels - 2 * frames) <= 4:
            targets = labelled(Path(folder), frames, range(labels)).targets("u")
            assert list(targets) == [min(place, labels - 1) for place in range(2 * frames)]
        else:
            with pytest.raises(EspressoError, match=f"has {frames} frames"):
                labelled(Path(folder), frames, range(labels))


def test_an_alignment_of_other_audio_is_refused_with_both_lengths(tmp_path):
    with pytest.raises(EspressoError, match=r"u has 50 frames in .* but 120 in"):
        labelled(tmp_path, 50, range(120))


def test_the_prior_is_the_pdfs_frequency_and_never_zero(tmp_path):
    prior = labelled(tmp_path, 2, [7, 7, 7, 3]).state_prior()
    assert prior[7] == pytest.approx(3 * prior[3]) and prior.min() > 0 and prior.sum() == pytest.approx(1)


def test_train_and_dev_tokens_of_different_quantizers_are_refused(tmp_path):
    for name in ("train", "dev"):
        labelled(tmp_path / name, 2, range(4), name)
    stores = [tmp_path / name / kind for name in ("train", "dev") for kind in ("inputs", "ali")]
    assert "with the same quantizer" in refusal("steps/train_am.py", *stores, tmp_path / "am")
