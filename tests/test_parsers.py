"""Properties of the small parsers. Those of tables, lexicons, LMs, tokens and jobs are with their other tests."""

import json
import math
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_store

from espresso_ext import EspressoError, open_store
from espresso_ext.data.datadir import parse_segment
from espresso_ext.data.tsv import Tsv
from espresso_ext.kaldi.alignments import parse_pdfs
from espresso_ext.kaldi.ctm import Word, parse_ctm
from espresso_ext.kaldi.fst import read_fst
from espresso_ext.runtime.slurm import sbatch_command
from espresso_ext.stores.convert import convert_store
from espresso_ext.training.history import epochs_done, read_epochs

NAME = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=6)
HUNDREDTHS = st.integers(0, 99).map(lambda count: count / 100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lambda: tmp_path_factory.mktemp("case")


@given(st.lists(st.tuples(NAME, NAME, st.integers(0, 10**9)), min_size=1), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_a_tsv_is_read_as_it_was_written(folder, rows, ending):
    tsv = Tsv(folder() / "a.tsv", "/my audio", [f"{a} {b}.wav" for a, b, _ in rows], [count for *_, count in rows])
    tsv.write()
    tsv.path.write_bytes(tsv.path.read_bytes().replace(b"\n", ending.encode()))
    assert Tsv.read(tsv.path) == tsv


@given(st.floats(), st.floats() | st.just(-1.0), st.none() | st.integers(0, 3))
def test_a_segment_is_a_finite_stretch_or_is_refused(start, end, channel):
    line = f"r {start} {end} {'' if channel is None else channel}"
    if math.isfinite(start) and math.isfinite(end) and start >= 0 and (end > start or end == -1):
        audio = parse_segment("u", line, {"r": "r.wav"}, "segments")
        assert (audio.start, audio.end or -1, audio.channel) == (start, end, channel)
    else:
        with pytest.raises(EspressoError, match="segments, utterance u"):
            parse_segment("u", line, {"r": "r.wav"}, "segments")


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 9), st.integers(0, 5)), min_size=1),
    st.data(),
)
def test_an_fst_has_the_arcs_that_openfst_compiled_and_any_cut_of_it_is_refused(folder, arcs, data):
    text, file = "".join(f"{a} {b} {label} 0 {cost}\n" for a, b, label, cost in arcs), folder() / "a.fst"
    subprocess.run(["fstcompile", "--keep_state_numbering", "-", file], input=text, text=True, check=True)
    fst = read_fst(str(file))
    assert sorted(zip(fst.sources, fst.targets, fst.labels, fst.costs, strict=True)) == sorted(arcs)
    file.write_bytes(file.read_bytes()[: data.draw(st.integers(0, file.stat().st_size - 1))])
    with pytest.raises(EspressoError, match="cut short"):
        read_fst(str(file))


@given(
    st.dictionaries(NAME, st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 4), st.sampled_from(["ark", "npy"])
)
def test_archives_and_npy_files_are_read_as_they_were_written(folder, lengths, width, layout):
    arrays = {key: np.random.default_rng(count).random((count, width), np.float32) for key, count in lengths.items()}
    convert_store(make_store((place := folder()) / "a", arrays), layout, place / "out", None, False, None, None)
    found = open_store(place / f"out/a.{layout}")
    assert {key: found[key].tolist() for key in found} == {key: each.tolist() for key, each in arrays.items()}


@given(st.dictionaries(NAME, st.lists(st.builds(Word, NAME, HUNDREDTHS, HUNDREDTHS, HUNDREDTHS), min_size=1)))
def test_a_ctm_is_read_as_it_was_written(said):
    lines = (word.line(key) for key, words in said.items() for word in words)
    assert parse_ctm(lines, {word.word: word.word for words in said.values() for word in words}) == said


@given(st.dictionaries(NAME, st.lists(st.integers(0, 70000))))
def test_pdfs_are_read_as_kaldi_prints_them(pdfs):
    lines = (f"{key} {' '.join(map(str, row))} \n" for key, row in pdfs.items())
    assert {key: row.tolist() for key, row in parse_pdfs(lines)} == pdfs


@given(st.lists(st.floats(0, 9), min_size=1, max_size=5), st.integers(0, 60))
def test_a_training_log_that_is_cut_anywhere_gives_its_whole_epochs(folder, losses, cut):
    lines = [f"INFO | train | {json.dumps({'epoch': n, 'train_loss': str(loss)})}\n" for n, loss in enumerate(losses)]
    ((logs := folder()) / "train_am.1.log").write_text("".join(lines) + lines[0][: min(cut, len(lines[0]) - 2)])
    assert [epoch["train"] for epoch in read_epochs(logs)] == [loss * math.log(2) for loss in losses]


def test_progress_counts_the_part_of_an_epoch_that_is_done(tmp_path):
    lines = [{"epoch": 1, "update": 0.6}, {"epoch": 1, "train_loss": "1"}, {"epoch": 2, "update": 1.25}]
    for count, expected in enumerate([0, 0.6, 1, 1.25]):
        (tmp_path / "train_am.1.log").write_text("".join(f"INFO | {json.dumps(line)}\n" for line in lines[:count]))
        assert epochs_done(tmp_path) == expected


@given(st.lists(st.sampled_from(["command", "option", "default", "a=*", "a=1", "$0", "'", "#", "\n", "-x"])))
def test_any_site_file_gives_a_command_or_a_message(folder, words):
    (file := folder() / "slurm.conf").write_text(" ".join(words))
    with suppress(EspressoError):
        assert sbatch_command({"--config": str(file), "--mem": "1G"})[0]
