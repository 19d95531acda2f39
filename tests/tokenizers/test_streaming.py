"""Tokenizing and dumping datasets shard by shard."""

import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
from inprocess import refusal_here, run_here
from shard_writers import WRITERS, save_parquet, save_webdataset
from support import command, noise, run, wait_for

from espresso_ext import open_store
from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import read_record

STEP = "steps/tokenize_audio.py"


def call_here(self, out, function, calls, progress=None):
    return [function(*each) for each in calls]


@pytest.fixture
def jobs_here(monkeypatch):
    """Jobs run in this process, which spares each a start of torch."""
    monkeypatch.setattr(Jobs, "call", call_here)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, tiny_encoder):
    """Seven WAV files, of which one is too short for a frame, with their features and tokens."""
    folder, rows = tmp_path_factory.mktemp("plain"), []
    for number, length in enumerate([9000, 100, 16000, 4000, 12000, 7000, 5000]):
        soundfile.write(file := folder / f"{number}.wav", noise(length, number), 16000)
        rows.append({"id": f"u{number}", "file": file, "text": f'Said, "{number}"!', "speaker": f"s{number // 3}"})
    write_data_dir(folder / "data", [Utterance(r["id"], r["speaker"], r["file"], r["text"].split()) for r in rows])
    encoder = ["--encoder", tiny_encoder, "--precision", "fp32", "--layer", 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Jobs, "call", call_here)
        run_here("steps/dump_features.py", *encoder, folder / "data", folder / "feats")
        run_here("steps/train_quantizer.py", "--codebook-size", 16, folder / "feats", folder / "km")
        run_here(STEP, folder / "km", folder / "data", folder / "tokens")
    return SimpleNamespace(rows=rows, encoder=encoder, **{name: folder / name for name in ("feats", "km", "tokens")})


def codes(store):
    return {key: each.tolist() for key, each in open_store(store).items()}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_dataset_gives_the_tokens_and_tables_of_its_wav_files(kind, plain, tmp_path, jobs_here):
    arguments = ["--nj", 2, plain.km, WRITERS[kind](plain.rows, tmp_path / "in", 2), out := tmp_path / "tokens"]
    run_here(STEP, *arguments)
    assert codes(out) == codes(plain.tokens)
    assert read_table(out / "text", "id text...") == {row["id"]: row["text"] for row in plain.rows}
    assert read_table(out / "utt2spk", "id speaker") == {row["id"]: row["speaker"] for row in plain.rows}
    for store in (out, plain.tokens):
        seconds = {key: float(value) for key, value in read_table(store / "utt2dur", "id seconds").items()}
        assert seconds == pytest.approx({r["id"]: soundfile.info(r["file"]).duration for r in plain.rows}, abs=1e-4)
    assert "up to date" in run_here(STEP, *arguments)
    assert "up to date" not in run_here(STEP, "--id-column", "position", *arguments)


def test_the_tokens_are_exported_but_never_over_a_shard(plain, tmp_path, jobs_here):
    [shard] = save_parquet(plain.rows, tmp_path / "in", 7).iterdir()
    arguments, before = [plain.km, shard, tmp_path / "tokens"], shard.read_bytes()
    run_here(STEP, "--export", tmp_path / "out/train.jsonl", *arguments)
    assert codes(tmp_path / "out/train.jsonl") == codes(plain.tokens)
    assert str(shard) in refusal_here(STEP, "--export", shard, *arguments) and shard.read_bytes() == before
    assert "must end in" in refusal_here(STEP, "--export", tmp_path / "out", *arguments)


def test_an_edited_transcript_is_exported_without_encoding_again(plain, tmp_path, jobs_here):
    data = shutil.copytree(plain.tokens.with_name("data"), tmp_path / "data")
    arguments = ["--export", tmp_path / "out/train.jsonl", plain.km, data, tmp_path / "tokens"]
    run_here(STEP, *arguments)
    (data / "text").write_text((data / "text").read_text().replace("Said", "Sung"))
    assert "up to date" in run_here(STEP, *arguments)
    assert (tmp_path / "out/train.jsonl").read_text().count("Sung") == len(plain.rows)


def test_several_layers_are_dumped_from_a_dataset(plain, tmp_path, jobs_here):
    shards = sorted(save_webdataset(plain.rows, tmp_path / "in", 3).iterdir())
    run_here("steps/dump_features.py", *plain.encoder, "--layer", "1,2", *shards, tmp_path / "{layer}")
    found, expected = open_store(tmp_path / "2"), open_store(plain.feats)
    assert found.spec == expected.spec and open_store(tmp_path / "1").lengths() == expected.lengths()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], atol=1e-4)


def test_a_broken_clip_stops_the_run_and_skip_bad_resumes_it(plain, tmp_path, jobs_here):
    soundfile.write(broken := tmp_path / "broken.flac", noise(16000), 16000)
    broken.write_bytes(broken.read_bytes()[:9000])
    rows = [*plain.rows, plain.rows[0] | {"id": "bad", "file": broken}]
    arguments = ["--nj", 8, plain.km, save_parquet(rows, tmp_path / "in", 1), out := tmp_path / "tokens"]
    assert re.search(r"(?s)utterance bad: .*00007-of.* is truncated.*--skip-bad", refusal_here(STEP, *arguments))
    first = (out / "partial/00000.bin").stat().st_mtime_ns
    assert "left out 1 of 8 clips" in run_here(STEP, "--skip-bad", *arguments)
    assert codes(out) == codes(plain.tokens) and (out / "00000.bin").stat().st_mtime_ns == first
    assert re.fullmatch(r".*00007-of-00008.parquet, row 1: utterance bad: .*\n", (out / "left_out.txt").read_text())


def test_skip_bad_decodes_a_short_clip_once_and_checks_all_of_a_long_one(plain, tmp_path, jobs_here, monkeypatch):
    for name, samples in {"short": 8000, "long": 60_000, "cut": 60_000}.items():
        soundfile.write(tmp_path / f"{name}.flac", noise(samples), 16000)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "cut.flac").read_bytes()[:-9000])
    rows = [plain.rows[0] | {"id": name, "file": tmp_path / f"{name}.flac"} for name in ("short", "cut", "long")]
    decoded, blocks = [], Audio.blocks
    monkeypatch.setattr("espresso_ext.data.audio.BLOCK", 10_000)
    monkeypatch.setattr(Audio, "blocks", lambda self, *a, **k: decoded.append(self.utterance) or blocks(self, *a, **k))
    run_here(
        STEP, "--skip-bad", "--precision", "fp32", plain.km, save_parquet(rows, tmp_path / "in", 3), tmp_path / "out"
    )
    assert open_store(tmp_path / "out").lengths() == {"short": 24, "long": 187} and decoded.count("short") == 1
    assert read_record(tmp_path / "out")["result"]["precisions"] == ["fp32"]


@pytest.mark.parametrize("flags", [[], ["--skip-bad"]])
def test_a_missing_file_is_tokenized_once_it_is_restored(flags, plain, tmp_path, jobs_here):
    shutil.copy(plain.rows[0]["file"], tmp_path / "a.wav")
    pyarrow.parquet.write_table(pyarrow.table({"path": ["a.wav", "b.wav"]}), tmp_path / "in.parquet")
    arguments = [plain.km, tmp_path / "in.parquet", out := tmp_path / "tokens"]
    assert "left out 1 of 2" in run_here(STEP, "--skip-bad", *arguments)
    assert "up to date" in run_here(STEP, "--skip-bad", *arguments)
    assert "b.wav is missing" in refusal_here(STEP, *arguments)
    shutil.copy(plain.rows[2]["file"], tmp_path / "b.wav")
    run_here(STEP, *flags, *arguments)
    assert codes(out)["b"] == codes(plain.tokens)["u2"] and not (out / "left_out.txt").exists()
    assert "up to date" in run_here(STEP, *flags, *arguments)


def test_a_resumed_run_tries_again_what_its_finished_shards_left_out(plain, tmp_path, jobs_here):
    for name, files in (("1", ["a.wav", "b.wav"]), ("2", ["c.wav"])):
        shutil.copy(plain.rows[0]["file"], tmp_path / files[0])
        pyarrow.parquet.write_table(pyarrow.table({"path": files}), tmp_path / f"{name}.parquet")
    arguments = ["--skip-bad", "--nj", 2, plain.km, tmp_path / "*.parquet", out := tmp_path / "tokens"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Jobs, "call", lambda self, out, function, calls, progress: function(*calls[0]))
        refusal_here(STEP, *arguments)
    assert (out / "partial/00000.bin").exists()
    shutil.copy(plain.rows[0]["file"], tmp_path / "b.wav")
    run_here(STEP, *arguments)
    assert list(codes(out)) == ["a", "b", "c"]


@pytest.mark.parametrize(("save", "suffix"), [(save_parquet, "parquet"), (save_webdataset, "jsonl")])
def test_an_export_keeps_the_datasets_other_columns(save, suffix, plain, tmp_path, jobs_here):
    others = [
        {"gender": "f", "age": 30, "tags": ["a"], "codes": "x"},
        {"gender": None, "age": 9, "tags": [], "codes": "y"},
    ]
    folder = save([row | other for row, other in zip(plain.rows, others, strict=False)], tmp_path / "in", 1)
    run_here(STEP, "--export", file := tmp_path / f"out/all.{suffix}", plain.km, folder, tmp_path / "tokens")
    is_parquet = suffix == "parquet"
    rows = (
        pyarrow.parquet.read_table(file).to_pylist() if is_parquet else map(json.loads, file.read_text().splitlines())
    )
    for row, other in zip(rows, others, strict=True):
        assert [row[name] for name in ("gender", "age", "tags", "original_codes")] == list(other.values())


def test_the_importer_gives_a_dataset_the_ids_of_its_tokens(plain, tmp_path, jobs_here):
    folder = save_parquet([row | {"speaker": "ba"[n % 2]} for n, row in enumerate(plain.rows)], tmp_path / "in", 7)
    run_here("utils/import_data.py", folder, tmp_path / "data")
    assert list(read_table(tmp_path / "data/utt2spk", "id speaker")) == list(codes(plain.tokens))


@pytest.mark.parametrize("layout", [*WRITERS, "folders in a tar", "data dir"])
def test_a_store_keeps_each_utterances_split(layout, plain, tmp_path, jobs_here):
    splits, source = {"u0": "train", "u2": "test"}, tmp_path / "in"
    rows = [row for row in plain.rows if row["id"] in splits]
    if layout == "data dir":
        write_data_dir(source, [Utterance(row["id"], "s", row["file"], []) for row in rows])
        (source / "utt2split").write_text("u0 train\nu2 test\n")
    elif layout in WRITERS:
        for row in rows:
            WRITERS[layout]([row], source, 1, splits[row["id"]])
    else:
        with tarfile.open(source := tmp_path / "all.tar", "w") as tar:
            for row in rows:
                tar.add(row["file"], f"{splits[row['id']]}/{row['id']}.wav")
        splits = {f"{name}_{key}": name for key, name in splits.items()}
    run_here("steps/dump_features.py", "--encoder", "fbank", source, tmp_path / "feats")
    run_here(STEP, plain.km, source, tmp_path / "tokens")
    assert [read_table(tmp_path / name / "utt2split", "id split") for name in ("feats", "tokens")] == [splits] * 2


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_repeated_id_is_refused_within_a_job_and_across_jobs(jobs, plain, tmp_path, jobs_here):
    folder = save_webdataset([*plain.rows[:2], plain.rows[0]], tmp_path / "in", 2)
    message = refusal_here(STEP, "--skip-bad", "--nj", jobs, plain.km, folder, tmp_path / "tokens")
    assert re.search(r"u0 is repeated: it is in .*000000.tar, and again in .*000001.tar", message)


def test_a_truncated_shard_is_refused_before_any_work(plain, tmp_path):
    last = max(save_parquet(plain.rows, tmp_path / "in", 4).iterdir())
    last.write_bytes(last.read_bytes()[:-1])
    assert f"{last} is truncated" in refusal_here(STEP, "--skip-bad", plain.km, last.parent, tmp_path / "tokens")
    assert not (tmp_path / "tokens").exists()
    assert "import_data.py" in refusal_here(STEP, "--skip-bad", plain.km, plain.rows[0]["file"], tmp_path / "tokens")


@pytest.mark.full
def test_a_kill_loses_only_the_shards_in_progress(plain, tmp_path):
    soundfile.write(file := tmp_path / "long.wav", noise(20 * 16000), 16000)
    rows = [plain.rows[0] | {"id": f"u{number}", "file": file} for number in range(120)]
    arguments = [plain.km, save_webdataset(rows, tmp_path / "in", 2), out := tmp_path / "tokens"]
    with subprocess.Popen(command(STEP, *arguments), start_new_session=True) as step:
        wait_for((out / "partial/.00001.notes").exists)
        for process in [psutil.Process(step.pid), *psutil.Process(step.pid).children(recursive=True)]:
            os.kill(process.pid, signal.SIGKILL)
    names = [f"{notes.stem[1:]}.bin" for notes in out.glob("partial/.?????.notes")]
    finished = {name: (out / "partial" / name).stat().st_mtime_ns for name in names}
    assert 2 <= len(finished) < 60
    run(STEP, "--nj", 2, *arguments)
    assert {name: (out / name).stat().st_mtime_ns for name in finished} == finished
    found = codes(out)
    assert list(found) == [row["id"] for row in rows] and all(each == found["u0"] for each in found.values())
    assert len(read_table(out / "text", "id text...")) == 120
