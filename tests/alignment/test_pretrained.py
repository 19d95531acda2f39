"""Aligning with a pretrained CTC model's hub name, and nothing that was trained here."""

import html
import runpy
from types import SimpleNamespace

import pysubs2
import pytest
from inprocess import refusal_here, run_here
from support import PRETRAINED, ROOT, tiny_model

from espresso_ext.data.datadir import DataDir

ALIGN = "steps/align_text.py"
TRANSCRIPT = [
    "Rubout — G, M, E, F, 3, 9.",
    "“Erase C Q Q F seven!”",
    "B, A, O < Z 5, 3?",
]


@pytest.fixture(scope="module")
def bench():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/alignment.py")))


@pytest.fixture(scope="module")
def test_set(an4, tmp_path_factory):
    run_here("egs/an4/local/prepare.py", an4, data := tmp_path_factory.mktemp("an4") / "data")
    return DataDir(data / "test")


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_have_the_users_own_sentences(test_set, bench, tmp_path, form):
    utterances = [(audio.read(16000), []) for audio in list(test_set.audio.values())[:3]]
    said = bench.join(utterances, [0.5, 1, 0.2], tmp_path / "in/story.wav")
    text = "\ufeff{} [coughs] {}\r\n\r\nThis was never said by anyone.\r\n{}\r\n".format(*TRANSCRIPT)
    (tmp_path / "in/story.txt").write_bytes(text.encode())
    printed = run_here(ALIGN, "--nj", 1, "--format", form, PRETRAINED, tmp_path / "in", tmp_path / "out")
    cues = pysubs2.load(tmp_path / f"out/story.{form}")
    assert [html.unescape(cue.plaintext).replace("\u2060", "") for cue in cues] == TRANSCRIPT
    for cue, (start, end, _) in zip(cues, said, strict=True):
        assert start <= cue.start / 1000 < start + 0.7 and end - 0.7 < cue.end / 1000 <= end
    assert "This was never said by anyone." in (tmp_path / "out/unaligned.txt").read_text()
    assert "no pronunciation" not in printed


@pytest.mark.full
def test_a_faulty_transcript_of_an4_is_aligned_and_cut_into_its_sentences(test_set, bench, tmp_path):
    shares = bench.measure_faults(PRETRAINED, test_set, tmp_path)
    assert shares["spoken words inside their utterance"] >= 0.99 and shares["unspoken words listed"] == 1
    assert shares["untouched sentences kept"] >= 0.9 and shares["sentences with a wrong word kept"] <= 0.3
    assert len((tmp_path / "faulty-aligned/unaligned.txt").read_text().splitlines()) >= 1


def test_a_model_without_a_ctc_head_is_refused(tmp_path):
    tiny_model(tmp_path / "model")
    assert "no CTC head" in refusal_here(ALIGN, tmp_path / "model", tmp_path, tmp_path / "out")
