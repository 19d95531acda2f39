import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import ROOT, command, refusal, run, wait_for

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output


def test_the_index_is_replaced_everywhere_and_the_log_has_kaldis_form(tmp_path):
    run("utils/run.py", "--mem", "2G", "LMWT=2:3", tmp_path / "log/LMWT.log", "echo", "xLMWTx", "a  b", "|", "cat")
    lines = (tmp_path / "log/3.log").read_text().splitlines()
    assert lines[0] == '# echo x3x "a  b" | cat' and lines[1].startswith("# Started at")
    assert "x3x a  b" in lines
    assert lines[-2].startswith("# Accounting: time=") and lines[-1].startswith("# Ended (code 0) at")
    assert sorted(file.name for file in (tmp_path / "log").iterdir()) == ["2.log", "3.log"]


@pytest.mark.parametrize(
    ("options", "threads"),
    [(["JOB=1"], 8), (["JOB=1:2"], 4), (["JOB=1:9"], 1), (["-tc", 2, "JOB=1:4"], 4), (["--num-threads", 3], 3)],
)
def test_jobs_share_the_cores(tmp_path, options, threads):
    arguments = [*options, tmp_path / "JOB.log", "echo", "share=$OMP_NUM_THREADS"]
    run("utils/run.py", *arguments, env=os.environ | {"OMP_NUM_THREADS": "8"})
    assert f"\nshare={threads}\n" in next(tmp_path.glob("*.log")).read_text()


def test_every_job_runs_after_a_failure_and_only_the_failed_one_again(tmp_path):
    job = ["JOB=1:3", "JOB.log", "echo", "JOB", ">>ran;", "test", "JOB", "!=", "1", "|", "cat"]
    assert "1 / 3 jobs failed, log is in 1.log" in refusal("utils/run.py", "-tc", 1, *job, cwd=tmp_path)
    refusal("utils/run.py", "--pick", "failed", *job, cwd=tmp_path)
    assert (tmp_path / "ran").read_text().split() == ["1", "2", "3", "1"]


@pytest.mark.parametrize("start", [["JOB=0:2", "JOB"], ["JOB=3:2", "JOB"], ["JOB=1:2", "log"], ["JOB=1:x", "JOB"], []])
def test_a_bad_request_runs_nothing(tmp_path, start):
    refusal("utils/run.py", *start, "true", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_stopping_the_launcher_stops_its_jobs(tmp_path):
    launcher = subprocess.Popen(command("utils/run.py", tmp_path / "log", "sleep", "60", "|", "cat"))
    while len(children := psutil.Process(launcher.pid).children(recursive=True)) < 3:
        time.sleep(0.05)
    launcher.terminate()
    assert launcher.wait(20) == 130
    alive = psutil.wait_procs(children, timeout=3)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def run_script(folder, script):
    def build(out):
        Jobs().shell(out, "it", script, 2)
        return {"summary": ""}

    Output(folder, "step", {}, {}).make(build)


@pytest.mark.parametrize("name", ["a b", "JOB", "$HOME `id`", "it's;$x", 'a "b" it\'s $x'])
def test_a_folders_name_stays_text(tmp_path, name):
    run_script(tmp_path / name, "echo $JOB >result.$JOB")
    assert (tmp_path / name / "result.2").read_text() == "2\n"


def test_a_failure_early_in_a_pipe_fails_the_step_and_shows_the_log(tmp_path):
    with pytest.raises(EspressoError, match=r"(?s)2 of 2 jobs failed.*it\.1\.log.*\| oh no.*status 3 0"):
        run_script(tmp_path, "(echo oh no >&2; exit 3) | cat")
    assert not (tmp_path / "step.json").exists()


def test_jobs_that_ask_for_a_gpu_each_get_their_own(tmp_path):
    job = shlex.split("touch JOB; until [ -e 1 -a -e 2 ]; do sleep 0.05; done; echo $CUDA_VISIBLE_DEVICES >JOB")
    run(
        "utils/run.py",
        "--gpu",
        2,
        "JOB=1:2",
        "JOB.log",
        *job,
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "4,5,6,7"},
    )
    assert {(tmp_path / name).read_text() for name in "12"} == {"4,5\n", "6,7\n"}


def test_the_jobs_of_a_killed_run_end_when_the_next_takes_their_folder(tmp_path):
    script = "touch began; while true; do echo stale >result.1; sleep 0.05; done"
    code = f"import pathlib, test_jobs; test_jobs.run_script(pathlib.Path({str(tmp_path)!r}), {script!r})"
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, env=environment) as step:
        wait_for((tmp_path / "partial/began").exists)
        step.kill()
    run_script(tmp_path, "echo fresh >result.$JOB; sleep 0.3")
    assert (tmp_path / "result.1").read_text() == "fresh\n"


def test_a_job_needs_no_environment_or_folder_from_its_launcher(tmp_path):
    """Kaldi's queue.pl passes on neither."""
    launcher = shlex.join(
        ["env", "-i", "-C", "/", f"PYTHONPATH={ROOT}", "PATH=/usr/bin:/bin", *command("utils/run.py")]
    )

    def build(out):
        Jobs(launcher).shell(out, "it", "command -v copy-matrix >found")
        return {"summary": "", "folder": Jobs(launcher).call(out, os.getcwd, [()])}

    assert Output(tmp_path, "step", {}, {}).make(build)["folder"] == [str(Path.cwd())]
    assert (tmp_path / "found").read_text().strip() == shutil.which("copy-matrix")
