"""Recognized words as subtitles and TextGrids."""

import resource
import runpy

import numpy as np
import pysubs2
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.reading import read_tiers
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.kaldi.ctm import Word
from espresso_ext.recognition.captions import subtitles, write_captions
from espresso_ext.recognition.recognizer import Transcript

WORD = st.tuples(st.sampled_from([0, 0, 0, 0.1, 0.8]), st.integers(1, 90), st.text("abé", min_size=1, max_size=15))


@given(st.lists(WORD, max_size=60), st.sampled_from([".srt", ".vtt"]))
def test_subtitles_hold_every_word_within_the_usual_limits(tmp_path_factory, drawn, suffix):
    times = np.cumsum([(pause, length / 100) for pause, length, _ in drawn]).round(2).reshape(-1, 2).tolist()
    words = [Word(text, start, end - start, 1) for (start, end), (*_, text) in zip(times, drawn, strict=True)]
    write_captions(file := tmp_path_factory.getbasetemp() / f"a{suffix}", [words], 200)
    for cue in pysubs2.load(file, format_=suffix[1:]):
        lines = cue.plaintext.split("\n")
        said, words = words[: len(cue.plaintext.split())], words[len(cue.plaintext.split()) :]
        assert cue.plaintext.split() == [word.word for word in said]
        assert (cue.start, cue.end) == (round(1000 * said[0].start), round(1000 * said[-1].end))
        assert cue.duration <= 7000 and len(lines) <= 2 and max(map(len, lines)) <= 42
    assert not words


def test_a_long_sentence_is_cut_at_its_comma_into_lines_of_even_width():
    text = "When the morning came and the rain had stopped at last, we went out to look at what was left of the barn."
    words = [Interval(number / 4, (number + 1) / 4, f"{word} ") for number, word in enumerate(text.split())]
    assert [cue.text for cue in subtitles(words)] == [
        "When the morning came and\nthe rain had stopped at last,",
        "we went out to look at\nwhat was left of the barn.",
    ]


def test_a_pause_ends_an_utterance_and_overlapping_segments_get_tiers_of_their_own(tmp_path):
    first = [Word("a", 0, 0.51, 1), Word("b", 0.5, 0.5, 1), Word("c", 2, 1, 1)]
    write_captions(tmp_path / "a.TextGrid", [[Word("d", 2.5, 1, 1)], [], first], 4)
    assert {tier.name: tier.intervals for tier in read_tiers(tmp_path / "a.TextGrid")} == {
        "utterances": [(0, 1, "a b"), (2, 3, "c")],
        "words": [(0, 0.51, "a"), (0.51, 1, "b"), (2, 3, "c")],
        "utterances 2": [(2.5, 3.5, "d")],
        "words 2": [(2.5, 3.5, "d")],
    }


@pytest.mark.parametrize("suffix", [".srt", ".vtt", ".TextGrid"])
def test_chinese_characters_have_no_spaces_between_them(tmp_path, suffix):
    words = [Word(text, number, 1, 1) for number, text in enumerate(["请", "稍", "等", "ok"])]
    write_captions(file := tmp_path / f"a{suffix}", [words], 4)
    assert read_tiers(file)[0].intervals == [(0, 4, "请稍等 ok")]


def test_a_full_disk_leaves_no_subtitles_that_would_block_the_next_run(tmp_path):
    soundfile.write(wav := tmp_path / "a.wav", np.zeros(16000), 16000)
    write_files = runpy.run_path(str(ROOT / "steps/transcribe.py"))["write_files"]
    arguments = {"a.srt": ["a"]}, {"a": Audio.of_file("a", wav)}, {"a": Transcript([Word("yes", 0, 1, 1)])}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            write_files(*arguments, tmp_path / "subs")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "subs").iterdir())
    write_files(*arguments, tmp_path / "subs")
    assert read_tiers(tmp_path / "subs/a.srt")[0].intervals == [(0, 1, "yes")]
