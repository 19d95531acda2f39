"""Aligning and cutting with posteriors that are made from a known text, so that every true time is known."""

import string
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

from espresso_ext.alignment.aligner import align
from espresso_ext.alignment.posteriors import BLANK, FIRST_UNIT, FRAME_OFFSET, Posteriors, summed
from espresso_ext.alignment.segmentation import cut_by_text
from espresso_ext.alignment.spelling import pronounce
from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.report.alignment import draw_alignment

LETTERS, SHIFT = list(string.ascii_lowercase), 0.02
COLUMNS = np.array([BLANK, *range(FIRST_UNIT, FIRST_UNIT + len(LETTERS))])
both_kinds = pytest.mark.parametrize("is_ctc", [True, False], ids=["ctc", "hybrid"])


def posteriors(logits, is_ctc):
    return Posteriors(summed(logits, COLUMNS, FIRST_UNIT + len(LETTERS)), SHIFT, is_ctc)


def heard(sentences, is_ctc, misheard=0.0):
    """Posteriors with 80 ms for each letter, and each word's start and end. Some letters are heard as others."""
    random, outputs, times = np.random.default_rng(0), [0] * 20, []
    for sentence in sentences:
        for word in sentence.split():
            times.append((SHIFT * len(outputs), SHIFT * (len(outputs) + 4 * len(word))))
            for letter in word:
                output = 1 + (random.integers(26) if random.random() < misheard else LETTERS.index(letter))
                outputs += [0, output, 0, 0] if is_ctc else [output] * 4
        outputs += [0] * 30
    return posteriors(15.0 * np.eye(len(COLUMNS))[outputs], is_ctc), np.array(times)


def aligned(text, said):
    [tokens], _ = pronounce([text], {}, True, letters=LETTERS)
    return align(tokens, said, LETTERS, 0)


def middles(words):
    return np.array([sum(word.interval[:2]) / 2 if word.phones else np.nan for word in words])


def cut(alignment, said, folder):
    seconds = len(said.values) * SHIFT + FRAME_OFFSET
    soundfile.write(wav := folder / "a.wav", np.zeros(round(seconds * 8000)), 8000)
    return cut_by_text(
        SimpleNamespace(audio=Audio.of_file("a", wav), seconds=seconds, entry=SimpleNamespace(where="a")),
        alignment,
        0.3,
    )


def random_sentences(count, seed):
    random = np.random.default_rng(seed)
    return [" ".join("".join(random.choice(LETTERS, random.integers(2, 7))) for _ in range(8)) for _ in range(count)]


@both_kinds
def test_long_gaps_in_the_text_and_in_the_speech_move_no_other_word(is_ctc):
    """Each gap is longer than a window. The text begins with a part of its own, and so does the speech."""
    first, second, third = (random_sentences(8, seed) for seed in range(3))
    intro, missing, preface, unspoken, outro = (random_sentences(40, seed) for seed in range(3, 8))
    said, times = heard([*intro, *first, *missing, *second, *third, *outro], is_ctc, misheard=0.1)
    alignment = aligned("\n".join([*preface, *first, *second, *unspoken, *third]), said)
    none, true = np.full(320, np.nan), times.mean(1)
    expected = np.concatenate([none, true[320:384], true[704:768], none, true[768:832]])
    np.testing.assert_allclose(middles(alignment.words), expected, atol=0.13)
    speech = [(times[first, 0], times[first + 319, 1]) for first in (0, 384, 832)]
    np.testing.assert_allclose(alignment.untranscribed, speech, atol=0.1)


@both_kinds
def test_a_wrong_word_gets_the_time_of_what_was_said_and_unspoken_words_get_none(is_ctc):
    said, times = heard(["the brown dog sleeps all day", "good night"], is_ctc)
    text = "The quick dog sleeps without making much noise all day. Nobody knows. Good night."
    words = aligned(text, said).words
    untimed = [word.token.written.spelling for word in words if not word.phones]
    assert untimed == ["without", "making", "much", "noise", "Nobody", "knows."]
    timed = [word for word in words if word.phones]
    assert all(times[:, 0] < middles(timed)) and all(middles(timed) < times[:, 1])
    assert [word.confidence > 0.3 for word in timed] == [True, False, *[True] * 6]


@both_kinds
def test_a_word_that_cannot_be_spelt_takes_the_speech_between_its_neighbours(is_ctc):
    said, times = heard(["say perhaps now"], is_ctc)
    _, word, _ = aligned("say что now", said).words
    np.testing.assert_allclose(word.interval[:2], times[1], atol=0.05)
    assert word.confidence == 0 and [phone.text for phone in word.phones] == ["SPN"]


def test_a_sentence_is_kept_or_dropped_whole(tmp_path):
    spoken = ["good morning to you", "the brown dog sleeps", "this has no text", "we walk very slowly home", "bye now"]
    said, times = heard(spoken, is_ctc=True)
    text = "Good morning — to you! The quick dog sleeps. We walk home. Nobody knows. Bye now."
    kept, left_out, count = cut(aligned(text, said), said, tmp_path)
    assert [text for _, text in kept] == ["Good morning — to you!", "Bye now."] and count == 6
    expected = [(times[0, 0] - 0.25, times[3, 1] + 0.25), (times[-2, 0] - 0.25, times[-1, 1] + 0.25)]
    np.testing.assert_allclose([(audio.start, audio.end) for audio, _ in kept], expected, atol=0.2)
    assert [line.split(" s: ")[1] for line in left_out] == [
        "words of low confidence (quick): The quick dog sleeps.",
        "speech that has no text",
        "speech that has no text: We walk home.",
        "text for which no speech was found: Nobody knows.",
    ]


def test_text_without_sentences_loses_only_its_wrong_words(tmp_path):
    sentences = random_sentences(15, 0)
    said, _ = heard(sentences, is_ctc=True)
    words = " ".join(sentences).split()
    kept, left_out, _ = cut(aligned(" ".join([*words[:60], "zzz", *words[61:]]), said), said, tmp_path)
    assert " ".join(text for _, text in kept).split() == [*words[:60], *words[61:]] and len(left_out) == 1
    assert max(audio.duration() for audio, _ in kept) <= 20


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from(["a", "ab.", "Aab", "ba-b", "Cab.", "ж"]), max_size=12),
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 12)), max_size=40),
    st.booleans(),
)
def test_any_text_on_any_speech_gives_ordered_times_and_accounts_for_every_word(tmp_path_factory, text, runs, is_ctc):
    outputs = [output for output, length in runs for _ in range(length)]
    said = posteriors(12.0 * np.eye(len(COLUMNS))[outputs], is_ctc)
    alignment = aligned(" ".join(text), said)
    phones = [phone for word in alignment.words for phone in word.phones]
    assert all(0 <= start < end <= len(outputs) * SHIFT + FRAME_OFFSET + 1e-6 for start, end, _ in phones)
    assert all(before.end <= after.start for before, after in pairwise(phones))
    for word in alignment.words:
        if word.phones and len(word.token.pieces) == 1:
            assert tuple(phone.text for phone in word.phones) in (*word.token.pieces[0], ("SPN",))
    kept, left_out, count = cut(alignment, said, tmp_path_factory.getbasetemp())
    assert all(before.start < before.end <= after.start for (before, _), (after, _) in pairwise(kept))
    listed = [word for line in left_out for each in line.split(": ")[2:] for word in each.split()]
    assert sorted([*listed, *" ".join(text for _, text in kept).split()]) == sorted(text)
    assert count == len(text) - len(listed)


def test_a_word_in_the_picture_has_a_colour_of_the_colour_bar(tmp_path):
    soundfile.write(wav := tmp_path / "a.wav", np.zeros(16000), 16000)
    draw_alignment(tmp_path / "a.png", Audio.of_file("a", wav), 1, [(Interval(0, 1, "a"), 0.9, [])])
    pixels = imread(tmp_path / "a.png")[..., :3]
    height, width, _ = pixels.shape
    word, bar = pixels[round(0.68 * height), width // 4], pixels[:, round(0.93 * width) :]
    assert word[2] > word[0] + 0.1  # A high confidence is blue.
    assert np.abs(bar - word).max(2).min() < 0.01
