"""A real one-node Slurm, on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import command, make_data_dir, refusal, run, shell, wait_for

from espresso_ext import EspressoError, open_store
from espresso_ext.runtime.launcher import parse, request_memory
from espresso_ext.runtime.slurm import SubmittedArray, sbatch_command

SLURM = "utils/slurm.py"
CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=usual Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""


@pytest.fixture(scope="module")
def cluster():
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch")}
    if not all(programs.values()):
        pytest.skip("needs Slurm and munge")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # A socket's path must be short.
        with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
            facts = {"ports": [a.getsockname()[1], b.getsockname()[1]], "host": socket.gethostname().split(".")[0]}
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, user=getpass.getuser(), **facts))
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        munge = ["--foreground", "--force", *(f"--{flag}={folder / name}" for flag, name in files.items())]
        for name, options in {"munged": munge, "slurmctld": ["-D"], "slurmd": ["-D", "-N", "node"]}.items():
            daemon = stack.enter_context(subprocess.Popen([programs[name], *options]))
            stack.callback(daemon.terminate)
            wait_for((folder / "munge").exists)
        wait_for(lambda: "idle\n" in shell("sinfo --noheader --format=%t || true"))
        yield


@pytest.mark.full
def test_a_recipes_stages_give_the_local_runs_tokens(cluster, tmp_path, tiny_encoder):
    for name in ("train", "dev", "test"):
        make_data_dir(tmp_path / "here/data" / name, [320_000] * (4 if name == "train" else 1))
    recipe = shutil.copytree(tmp_path / "here", tmp_path / "on the cluster")
    options = ["--stage", 3, "--stop-stage", 5, "--encoder", tiny_encoder, "--layer", 2, "--codebook-size", 16]
    options += ["--precision", "fp32", "--nj", 2]
    run("egs/an4/run.sh", *options, "--work-dir", tmp_path / "here", "--cmd", "run.py --num-threads 1")
    run("egs/an4/run.sh", *options, "--work-dir", recipe, "--cmd", "slurm.py --mem 2G")
    for name in ("train", "dev", "test"):
        [here], [there] = (work.glob(f"exp/*/*/tokens/{name}") for work in (tmp_path / "here", recipe))
        assert open_store(here).id == open_store(there).id and list(there.glob("log/q/*.out"))


@pytest.mark.full
def test_options_reach_slurm_and_a_failure_reaches_the_user(cluster, tmp_path):
    (tmp_path / "site.conf").write_text(
        "command sbatch --export=PATH\noption why=* --comment '$0 too'\ndefault mem=1G\n"
    )
    job = "scontrol show job $SLURM_JOB_ID; echo threads=$OMP_NUM_THREADS; echo trouble in JOB; exit $((JOB % 2 * 7))"
    options = ["--config", "site.conf", "--why", "a b", "--num-threads", 2, "--max-jobs-run", 1, "JOB=2:3"]
    message = refusal(SLURM, *options, "JOB.log", *job.split(), cwd=tmp_path)
    assert "1 / 2 jobs failed, log is in 3.log" in message and "trouble in 3" in message and "(code 7)" in message
    shown = (tmp_path / "2.log").read_text()
    assert all(each in shown for each in ("Comment=a b too", "MinMemoryNode=1G", "Throttle=1", "\nthreads=2", "code 0"))
    assert "invalid partition" in refusal(SLURM, "--partition", "none", tmp_path / "log", "true")


@pytest.mark.full
def test_a_job_uses_all_the_cores_that_it_is_given(cluster, tmp_path):
    (tmp_path / "site.conf").write_text("command sbatch --cpus-per-task 2\n")
    run(SLURM, "--config", "site.conf", "log", "echo", "readers=$OMP_NUM_THREADS", cwd=tmp_path)
    assert "\nreaders=2" in (tmp_path / "log").read_text()


@pytest.mark.full
def test_a_preempted_job_runs_again(cluster, tmp_path):
    job = ["if", "[", "!", "-e", "began", "];", "then", "touch", "began;", "sleep", "100;", "fi"]
    with subprocess.Popen(command(SLURM, "log", *job), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as launcher:
        wait_for((tmp_path / "began").exists)
        shell("sbatch --partition urgent --cpus-per-task 2 --wrap true", cwd=tmp_path)
        assert "pre-empted" in launcher.communicate(timeout=90)[1] and launcher.returncode == 0


@pytest.mark.full
def test_ctrl_c_cancels_the_running_and_the_waiting(cluster, tmp_path):
    job = command(SLURM, "JOB=1:5", "JOB.log", "touch", "began;", "sleep", 100)
    with subprocess.Popen(job, cwd=tmp_path) as launcher:
        wait_for((tmp_path / "began").exists)
        launcher.send_signal(signal.SIGINT)
    assert launcher.returncode == 130
    wait_for(lambda: not shell("squeue --noheader"), 40)


@pytest.mark.full
def test_the_users_slurm_variables_neither_hide_a_job_nor_save_it_from_ctrl_c(cluster, tmp_path):
    filters = {"SQUEUE_PARTITION": "urgent", "SQUEUE_NAMES": "other", "SCANCEL_PARTITION": "urgent", "SBATCH_WAIT": "1"}
    job = command(SLURM, "log", "echo", "began", ">>runs;", "sleep", "3;", "touch", "later;", "sleep", 100)
    with subprocess.Popen(job, cwd=tmp_path, env=os.environ | filters) as launcher:
        wait_for((tmp_path / "later").exists)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(30) == 130
    wait_for(lambda: not shell("squeue --noheader"), 40)
    assert (tmp_path / "runs").read_text() == "began\n"


def test_sbatch_may_name_the_cluster_among_other_notices():
    assert SubmittedArray.parse("42\n") == SubmittedArray("42", ())
    assert SubmittedArray.parse("3 days to maintenance\n42;gpu-b\n") == SubmittedArray("42", ("--clusters=gpu-b",))
    assert SubmittedArray.parse("3 days to maintenance\n") is None


@pytest.mark.parametrize(
    ("given", "gigabytes", "asked"),
    [("--mem 4G", 3, "4G"), ("--mem 4G", 20, "21G"), ("--mem=4000", 5, "6G"), ("--mem 0", 20, "0"), ("", 2, "3G")],
)
def test_memory_is_raised_but_never_lowered(given, gigabytes, asked):
    options = request_memory(f"slurm.py {given}", gigabytes << 30).split()[1:]
    assert sbatch_command(parse([*options, "log", "true"]).options) == ["sbatch", "--mem", asked]


def test_a_site_file_has_kaldis_form(tmp_path):
    rules = "# Ours\r\ncommand sbatch -A lab\r\noption mem=0 # none\r\ndefault gpu=0\r\noption gpu=0 -p cpu\r\n"
    (tmp_path / "conf").write_text(rules + "option gpu=* -p gpu --gres=gpu:$0")
    options = {"--config": str(tmp_path / "conf"), "--mem": "0"}
    assert sbatch_command(options) == ["sbatch", "-A", "lab", "-p", "cpu"]
    assert sbatch_command(options | {"--gpu": "2"})[3:] == ["-p", "gpu", "--gres=gpu:2", "--cpus-per-task", "16"]
    with pytest.raises(EspressoError, match="no option --qos"):
        sbatch_command(options | {"--qos": "low"})


@pytest.mark.parametrize(
    ("options", "rules", "flags"),
    [
        ("--gpu 0", "", ""),
        ("--gpu 1", "", "--gres gpu:1 --cpus-per-task 8"),
        ("--gpu h100:2", "", "--gres gpu:h100:2 --cpus-per-task 16"),
        ("--gpu 1 --num-threads 2", "", "--gres gpu:1 --cpus-per-task 2"),
        ("--gpu 1", "default num_threads=4", "--gres gpu:1 --cpus-per-task 4"),
        ("--gpu 1", "option gpu=* --gpus=$0 --cpus-per-gpu=6", "--gpus=1 --cpus-per-gpu=6"),
    ],
)
def test_a_gpu_job_asks_for_cores_unless_the_user_or_the_site_has(tmp_path, options, rules, flags):
    (tmp_path / "conf").write_text(rules)
    request = parse(["--config", str(tmp_path / "conf"), *options.split(), "log", "true"])
    assert sbatch_command(request.options)[1:] == flags.split()


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1), st.integers(1, 50), st.integers(0, 9))
def test_a_request_has_a_job_for_each_index_and_its_values_stay_one_word(value, first, more):
    request = parse(["--time", value, f"JOB={first}:{first + more}", "JOB.log", "echo", "JOB"])
    assert request.jobs == [(Path(f"{job}.log"), f"echo {job}") for job in range(first, first + more + 1)]
    assert sbatch_command(request.options) == ["sbatch", "--time", value]
