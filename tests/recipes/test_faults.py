"""Kills, a full disk, damage and moves, in stages 3 to 7. ESPRESSO_KILLS=50 runs the long form."""

import gzip
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from support import RECIPE, attempt, command, refusal, run

from espresso_ext import open_store
from espresso_ext.runtime.files import checksum

pytestmark = pytest.mark.full
KILLS = int(os.environ.get("ESPRESSO_KILLS", 5))
FOLDERS = {3: "feats", 4: "*/quantizer", 5: "*/tokens", 6: "*/tdnn-*", 7: "*/tdnn-*/decode"}


@pytest.fixture(scope="module")
def calm(exp, tiny_encoder, tmp_path_factory):
    """An undisturbed run, and the time that each of its stages took. Its model learns little, and decodes narrowly."""
    work = tmp_path_factory.mktemp("faults") / "calm"
    for name in ("data", "exp/gmm"):
        shutil.copytree(exp.work / name, work / name)
    options = ["--encoder", tiny_encoder, "--layer", 2, "--precision", "fp32", "--codebook-size", 32]
    options += ["--am-options", "--epochs 6 --hidden-size 32", "--cmd", "run.py --num-threads 1"]
    seconds = {}
    for stage in FOLDERS:
        started = time.monotonic()
        run(RECIPE, *options, *only(stage, work))
        seconds[stage] = time.monotonic() - started
    return SimpleNamespace(work=work, options=options, seconds=seconds)


def only(stage, work, nj=2):
    return ["--work-dir", work, "--stage", stage, "--stop-stage", stage, "--nj", nj]


def folder_of(stage, work):
    [folder] = work.glob(f"exp/*-layer2-fp32/{FOLDERS[stage]}")
    return folder


def before(stage, calm, work):
    """A copy of the experiment in another place, without this stage's output."""
    shutil.copytree(calm.work, work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("latest"))
    shutil.rmtree(folder_of(stage, work))
    return work


def result(stage, work):
    folder = folder_of(stage, work)
    assert not list(folder.rglob("partial"))
    if stage == 7:
        sets = {each.name: sorted(each.glob("lat.*.gz")) for each in folder.iterdir()}
        return {name: b"".join(gzip.decompress(file.read_bytes()) for file in files) for name, files in sets.items()}
    files = (file for pattern in ("*/*.bin", "*/index.tsv", "quantizer.*", "final.pt") for file in folder.glob(pattern))
    return {str(file.relative_to(folder)): checksum(file) for file in files}


def finished_shards(work):
    """The final path of each shard that an interrupted run has finished, and the time when it was written."""
    shards = [note.with_name(f"{note.stem[1:]}.bin") for note in work.rglob("partial/.0????.json")]
    shards += [mark.with_name(f"lat.{mark.name.split('.')[2]}.gz") for mark in work.rglob("partial/.decode.*.done")]
    return {file.parent.parent / file.name: file.stat().st_mtime_ns for file in shards if file.exists()}


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return []


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_stage_that_is_killed_ends_as_an_undisturbed_one(calm, tmp_path, seed):
    stage, chance = 3 + seed % 5, random.Random(seed)
    way, delay = ["all", "the step", "Ctrl-C", "one"][seed % 4], chance.uniform(0.05, 0.95) * calm.seconds[stage]
    while True:
        work = before(stage, calm, tmp_path / f"{delay:.3f}")
        recipe = subprocess.Popen(command(RECIPE, *calm.options, *only(stage, work)), start_new_session=True)
        with suppress(subprocess.TimeoutExpired):
            recipe.wait(delay)
        if len(processes := family(recipe) if recipe.poll() is None else []) > 1:
            break
        recipe.wait()
        delay *= 0.7  # It was over already.
    if way == "Ctrl-C":
        os.killpg(recipe.pid, signal.SIGINT)
    else:  # Killing the step alone leaves its jobs at work in the folder that the next run takes.
        for process in {"all": processes, "the step": processes[:2], "one": [chance.choice(processes[1:])]}[way]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if way == "all":
            with suppress(ProcessLookupError):
                os.killpg(recipe.pid, signal.SIGKILL)
    recipe.wait()
    if way == "Ctrl-C":
        assert not list(filter(is_running, processes))

    kept, nj = finished_shards(work), chance.randint(1, 3)
    # Kaldi prunes a lattice a little otherwise in another job. Only a set whose decoding has begun keeps its jobs.
    if stage == 7 and len({*work.glob("exp/*/*/tdnn-*/decode/*/**/num_jobs")}) < 2:
        nj = 2
    run(RECIPE, *calm.options, *only(stage, work, nj))
    assert result(stage, work) == result(stage, calm.work) != {}
    assert {file: file.stat().st_mtime_ns for file in kept} == kept and not list(filter(is_running, processes))


@pytest.mark.parametrize("stage", list(FOLDERS) if KILLS > 5 else [3])
def test_a_full_disk_is_named_and_the_rerun_is_right(calm, tmp_path, stage):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        work = before(stage, calm, tmp_path / "work")
        needed = sum(file.stat().st_size for file in folder_of(stage, calm.work).rglob("*"))
        room = int(needed * random.Random(stage).uniform(0.3, 0.7))
        (tmp_path / "filler").write_bytes(bytes(shutil.disk_usage(tmp_path).free - room))
        done = attempt(RECIPE, *calm.options, *only(stage, work))
        assert done.returncode and ("No space left" in done.stderr or "Make room" in done.stderr), done.stderr
        assert "Traceback" not in done.stderr
        (tmp_path / "filler").unlink()
        run(RECIPE, *calm.options, *only(stage, work))
        assert result(stage, work) == result(stage, calm.work)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_damaged_shard_is_named_and_rebuilt_alone_by_one_of_two_runs(calm, tmp_path):
    work = before(4, calm, tmp_path / "work")
    damaged, *others = sorted(folder_of(3, work).glob("train/*.bin"))
    written = [file.stat().st_mtime_ns for file in others]
    damaged.write_bytes(damage := damaged.read_bytes()[:-4] + bytes(4))
    assert f"train/{damaged.name}" in refusal(RECIPE, *calm.options, *only(4, work))

    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    runs = [subprocess.Popen(command(RECIPE, *calm.options, *only(3, work)), text=True, **pipes) for _ in range(2)]
    said = "".join("".join(each.communicate()) for each in runs)
    assert [each.returncode for each in runs] == [0, 0] and said.count(f"{damaged.name} is missing, damaged") == 1
    assert result(3, work) == result(3, calm.work) and [file.stat().st_mtime_ns for file in others] == written != []
    assert (damaged.parent / ".backup/1" / damaged.name).read_bytes() == damage


def test_an_experiment_is_up_to_date_after_it_and_its_corpus_have_moved(calm, exp, tmp_path):
    work = shutil.copytree(calm.work, tmp_path / "new place", symlinks=True)
    shutil.copytree(exp.work / "download", work / "download")
    for listing in work.glob("data/*/wav.scp"):
        listing.write_text(listing.read_text().replace(f"{exp.work}/download", f"{work}/download"))
    printed = run(RECIPE, *calm.options, "--work-dir", work, "--stage", 2, "--stop-stage", 7).stdout
    assert " s)" not in printed and len(open_store(folder_of(5, work) / "dev"))
