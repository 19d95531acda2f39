"""The parts of alignment that need no trained model."""

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

from espresso_ext.alignment.aligner import _lies_within
from espresso_ext.alignment.unspoken import Evidence, unspoken
from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.recognition.activity import Span
from espresso_ext.report.alignment import draw_alignment


@pytest.mark.parametrize(
    ("forced", "is_same_place"),
    [
        pytest.param(Span(12.53, 12.93), True, id="the decoder began in the pause"),
        pytest.param(Span(12.15, 12.55), True, id="the decoder ended in the pause"),
        pytest.param(Span(11.90, 12.89), False, id="stretched over the speech before"),
        pytest.param(Span(12.20, 13.20), False, id="stretched over the speech after"),
        pytest.param(Span(14.00, 14.40), False, id="moved"),
    ],
)
def test_a_heard_word_may_shrink_but_not_stretch(forced, is_same_place):
    assert _lies_within(forced, decoded=Span(12.20, 12.89)) == is_same_place


def test_a_word_in_the_picture_has_a_colour_of_the_colour_bar(tmp_path):
    soundfile.write(wav := tmp_path / "a.wav", np.zeros(16000), 16000)
    draw_alignment(tmp_path / "a.png", Audio.of_file("a", wav), 1, [(Interval(0, 1, "a"), 0.9, [])])
    pixels = imread(tmp_path / "a.png")[..., :3]
    height, width, _ = pixels.shape
    word, bar = pixels[round(0.68 * height), width // 4], pixels[:, round(0.93 * width) :]
    assert word[2] > word[0] + 0.1  # A high confidence is blue.
    assert np.abs(bar - word).max(2).min() < 0.01


@pytest.mark.parametrize(
    ("sentences", "expected"),
    [
        pytest.param("MMM .. MM", [3, 4], id="a whole sentence"),
        pytest.param("MMM .M... MM", [3, 4, 5, 6, 7], id="with a word that matches by chance"),
        pytest.param("MMM......MM", [3, 4, 5, 6, 7, 8], id="a run within a sentence"),
        pytest.param("MM..MM", [], id="two wrong words"),
        pytest.param("MMM wwww MM", [], id="speech that only the decoder missed"),
    ],
)
def test_text_is_unspoken_if_neither_the_decoder_nor_the_posteriors_bear_it_out(sentences, expected):
    kinds = [(number, kind) for number, sentence in enumerate(sentences.split()) for kind in sentence]
    confidences = {"M": 0.9, "w": 0.3, ".": 0.05}
    words = [Evidence(at, number, kind == "M", confidences[kind]) for at, (number, kind) in enumerate(kinds)]
    assert list(unspoken(words, usual_confidence=0.9)) == expected
    assert not list(unspoken(words, usual_confidence=0.1))
