"""Voice activity detection, on real speech with known pauses."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import noise

from espresso_ext.data.audio import Audio
from espresso_ext.kaldi.ctm import Word
from espresso_ext.recognition.activity import (
    MAX_UTTERANCE_SECONDS,
    Span,
    _silero,
    speech_spans,
    utterances,
    within_speech,
)


def saved(folder, samples):
    soundfile.write(folder / "a.wav", samples, 16000, "FLOAT")
    return Audio("a", str(folder / "a.wav"))


@pytest.mark.parametrize("gain", [1, 0.01])
def test_each_utterance_between_long_pauses_is_found(an4, tmp_path, gain):
    waves = 2 * [soundfile.read(file)[0] for file in sorted(an4.glob("wav/an4_clstk/fash/*"))]
    pause = 0.003 * noise(48000)
    audio = saved(tmp_path, gain * np.concatenate([piece for wave in waves for piece in (pause, wave)]))
    ends = np.cumsum([3 + len(wave) / 16000 for wave in waves])
    found = utterances(audio, speech_spans(audio), max_pause=2)
    assert len(found) == len(waves) and ends[-1] > 60
    for part, wave, end in zip(found, waves, ends, strict=True):
        start = end - len(wave) / 16000
        assert start - 0.4 < part.start < start + np.abs(wave).argmax() / 16000 < part.end < end + 0.4


@pytest.mark.parametrize(
    "samples",
    [np.zeros(0), np.zeros(100), np.zeros(48000), noise(48000), noise(48000) / 300, np.sin(np.arange(48000) / 50)],
    ids=["empty", "short", "silence", "noise", "faint noise", "hum"],
)
def test_silence_and_steady_noise_hold_no_speech(tmp_path, samples):
    audio = saved(tmp_path, samples)
    assert speech_spans(audio) == [] and utterances(audio, []) == []


@pytest.mark.parametrize(
    ("decoded", "expected"),
    [((5.77, 7.07), (6.53, 7.07)), ((5.21, 6.1), (5.21, 5.89)), ((7.5, 8.5), (7.5, 8.5)), ((10, 11), (10, 11))],
    ids=["after a pause with a click", "before a pause", "across a stop's closure", "outside all speech"],
)
def test_a_word_is_shortened_to_the_speech_that_holds_most_of_it(decoded, expected):
    spans = [Span(5.25, 5.79), Span(6.25, 6.4), Span(6.63, 8), Span(8.15, 9)]
    (word,) = within_speech([Word("a", decoded[0], decoded[1] - decoded[0], 1)], spans)
    assert (word.start, word.end) == expected


@given(st.lists(st.tuples(st.floats(0, 3), st.floats(0.1, 19.5)), max_size=12))
def test_utterances_are_short_and_disjoint_and_hold_all_speech(tmp_path_factory, pauses_and_lengths):
    times = np.cumsum(pauses_and_lengths).tolist()
    spans = [Span(*pair) for pair in zip(times[::2], times[1::2], strict=True)]
    file = tmp_path_factory.getbasetemp() / "five_minutes.wav"
    soundfile.write(file, np.zeros(300 * 100), 100)
    parts = utterances(Audio("a", str(file)), spans)
    assert all(part.end - part.start <= MAX_UTTERANCE_SECONDS + 1e-9 for part in parts)
    assert all(before.end <= after.start for before, after in pairwise(parts))
    assert all(any(part.start <= start and end <= part.end for part in parts) for start, end in spans)


@pytest.mark.parametrize("length", [512, 513, 20_000])
def test_the_probabilities_are_those_of_sileros_own_loop(length):
    import torch

    detect, _ = _silero()
    import silero_vad  # Only now does importing it leave torch's threads alone.

    samples = (np.sin(np.arange(length) ** 1.3 / 60) * np.sin(np.arange(length) / 900)).astype(np.float32)
    expected = silero_vad.load_silero_vad().audio_forward(torch.from_numpy(samples)[None], 16000)[0].tolist()
    assert detect(samples) == pytest.approx(expected, abs=1e-4)
