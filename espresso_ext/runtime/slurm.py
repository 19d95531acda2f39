"""Running jobs on a Slurm cluster, with the command line of Kaldi's slurm.pl. The jobs are submitted as one array."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import read_lines, write_lines
from espresso_ext.runtime.launcher import Request, exit_code, exports, run_job
from espresso_ext.runtime.processes import descendants, stop
from espresso_ext.runtime.script import run

_BUILT_IN_RULES = {
    ("mem", "*"): "--mem $0",
    ("time", "*"): "--time $0",
    ("partition", "*"): "--partition $0",
    ("num_threads", "*"): "--cpus-per-task $0",
    ("gpu", "0"): "",
    ("gpu", "*"): "--gres gpu:$0",
}
_CORES_FOR_A_GPU = 8
"""One core decodes FLAC at about a sixth of the speed at which a recent card should encode it."""
_ASKS_FOR_CORES = re.compile(r"-c|--cpus-per|--mincpus|--exclusive")
_LAUNCHER_OPTIONS = ("config", "max_jobs_run", "pick", "retries", "V")
_INTERRUPTED = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_ENDED = _INTERRUPTED | {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
_REMEDIES = {"TIMEOUT": "Raise --time", "OUT_OF_MEMORY": "Raise --mem"}
_FORGOTTEN = "FORGOTTEN"
"""Our state for a job that squeue no longer lists. Slurm forgets a job some minutes after its end."""
_LONGEST_PAUSE, _OUTAGE_SECONDS = 10, 900
_SHARED_DISK_SECONDS = 90
"""How long to wait for the log of a job that has ended. By default, an NFS client's cache can be 60 s old."""
_HARMFUL_VARIABLE = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_WAIT")

Job = tuple[Path, str]


@dataclass(frozen=True)
class SubmittedArray:
    id: str
    cluster_flags: tuple[str, ...]
    """The flags that point squeue and scancel at the array's cluster."""

    @classmethod
    def parse(cls, output: str) -> "SubmittedArray | None":
        """From the output of `sbatch --parsable`: a line `id` or `id;cluster`, among any notices of the site."""
        if not (found := re.findall(r"(?m)^(\d+)(?:;(\S+))?\s*$", output)):
            return None
        number, cluster = found[-1]
        return cls(number, (f"--clusters={cluster}",) if cluster else ())


def sbatch_command(options: dict[str, str]) -> list[str]:
    """The sbatch command for these options, by the rules of a site file in the form of Kaldi's conf/slurm.conf."""
    given = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
    file, command, rules = Path(given.get("config", "conf/slurm.conf")), "sbatch", dict(_BUILT_IN_RULES)
    for number, line in read_lines(file) if "config" in given or file.exists() else ():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if found := re.fullmatch(r"command\s+(.+)", line):
            command = found[1]
        elif found := re.fullmatch(r"option\s+([\w-]+)=(\S+)\s*(.*)", line):
            rules[found[1].replace("-", "_"), found[2]] = found[3]
        elif found := re.fullmatch(r"default\s+([\w-]+)=(\S+)", line):
            given.setdefault(found[1].replace("-", "_"), found[2])
        elif line:
            raise EspressoError(
                f"{file}, line {number}: {line[:80]!r} is not a rule.",
                "Write `command sbatch FLAGS`, `option NAME=VALUE FLAGS` or `default NAME=VALUE`.",
            )
    parts = [(command, "")]
    for name, value in given.items():
        if (flags := rules.get((name, value), rules.get((name, "*")))) is None and name not in _LAUNCHER_OPTIONS:
            raise EspressoError(
                f"slurm.py has no option --{name.replace('_', '-')} {value}.",
                f"Add a line such as `option {name}=* --{name.replace('_', '-')} $0` to the file of --config.",
            )
        parts.append((flags or "", value))
    try:
        words = [word.replace("$0", value) for flags, value in parts for word in shlex.split(flags)]
    except ValueError as error:
        raise EspressoError(f"{file}: {error}.", "Close each quote.") from None
    gpus = int(re.sub(r".*:", "", given["gpu"])) if re.fullmatch(r"(.*:)?\d+", given.get("gpu", "")) else 0
    if gpus and "num_threads" not in given and not any(map(_ASKS_FOR_CORES.match, words)):
        words += ["--cpus-per-task", str(_CORES_FOR_A_GPU * gpus)]
    return words


def launch(request: Request) -> None:
    sbatch, jobs = sbatch_command(request.options), request.picked()
    retries = request.number("--retries", 3, least=0)
    threads = request.number("--num-threads", 1) if "--num-threads" in request.options else 0
    at_once = request.number("--max-jobs-run", max(len(jobs), 1))
    if not shutil.which(sbatch[0]):
        raise EspressoError(f"{sbatch[0]} is not on the path.", "Run this on a Slurm cluster, or set cmd=run.py.")
    for attempt in range(retries + 1):
        if not jobs:
            break
        ended = list(zip(jobs, _run_array(sbatch, jobs, threads, at_once), strict=True))
        jobs = [job for job, state in ended if _was_interrupted(job[0], state) and attempt < retries]
        if jobs:
            warn(f"{len(jobs)} jobs were pre-empted or lost their node. Submitting them again.")
        for (log, _), state in (each for each in ended if each[0] not in jobs):
            _note_end(log, state)
    request.check_logs()


def _was_interrupted(log: Path, state: str) -> bool:
    return exit_code(log) != 0 and (state in _INTERRUPTED or (state == _FORGOTTEN and exit_code(log) is None))


def _note_end(log: Path, state: str) -> None:
    """Append to a failed job's log why Slurm ended it, such as a time limit."""
    if exit_code(log) != 0 and (state != "FAILED" or exit_code(log) is None):
        remedy = _REMEDIES.get(state, f"Its own output is in {log.parent / 'q'}. Run the same command again")
        with log.open("a") as file:
            file.write(f"\nerror: Slurm ended the job as {state}. {remedy}.\n# Ended (code {exit_code(log) or 1})\n")


def _run_array(sbatch: list[str], jobs: list[Job], threads: int, at_once: int) -> list[str]:
    """Submit the jobs, wait for them, and return each one's last state. Ctrl-C cancels them."""
    queue = jobs[0][0].absolute().parent / "q"
    script = queue / f"{jobs[0][0].name}.sh"
    runner = shlex.join([sys.executable, "-m", __name__, str(threads)])
    cases = (f"{task}) exec {runner} {shlex.join([str(log), command])} ;;" for task, (log, command) in enumerate(jobs))
    write_lines(script, ["#!/usr/bin/env bash", exports(), "case $SLURM_ARRAY_TASK_ID in", *cases, "esac"])
    for log, _ in jobs:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)
    flags = ["--parsable", "--requeue", f"--array=0-{len(jobs) - 1}%{at_once}", f"--job-name={jobs[0][0].stem}"]
    flags += [f"--output={str(script.with_suffix('')).replace('%', '%%')}.%a.out"]
    # In a session of its own, sbatch outlives Ctrl-C and tells us which job to cancel.
    pipes: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    submission = subprocess.Popen(
        [*sbatch, *flags, str(script)], text=True, start_new_session=True, env=_environment(), **pipes
    )
    array = None
    try:
        output, complaint = submission.communicate()
        if submission.returncode or not (array := SubmittedArray.parse(output)):
            raise EspressoError(f"{shlex.join(sbatch)} failed: {complaint.strip()}", "Correct cmd.sh, or its --config.")
        return _wait(array, [log for log, _ in jobs])
    except BaseException:
        if submission.returncode is None:
            array = SubmittedArray.parse(submission.communicate()[0])
        if array:
            _ask_slurm("scancel", *array.cluster_flags, array.id)
        raise


def _environment() -> dict[str, str]:
    """The environment without the variables that would hide our jobs from squeue and scancel, or make sbatch wait."""
    return {name: value for name, value in os.environ.items() if not _HARMFUL_VARIABLE.fullmatch(name)}


def _ask_slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, start_new_session=True, env=_environment())


def _wait(array: SubmittedArray, logs: list[Path]) -> list[str]:
    """Wait until every job has ended, and return their states.

    The logs are read at least every 2 s, and the wait ends as soon as all of them show success. squeue is asked
    too, at growing intervals, because a job that Slurm ends may leave no last line in its log.
    """
    states, started = [""] * len(logs), time.monotonic()
    asked = answered = started
    # --all includes hidden partitions. Each line is marked, since --clusters adds a heading of its own.
    query = ["squeue", *array.cluster_flags, "--all", "--noheader", "--array", "--states=all", f"--jobs={array.id}"]
    while not all(state in _ENDED or state == _FORGOTTEN for state in states):
        time.sleep(min(0.1 + (time.monotonic() - started) / 50, 2))
        now = time.monotonic()
        if all(exit_code(log) == 0 for log in logs):
            return ["COMPLETED"] * len(logs)
        if now - asked < min(0.5 + (now - started) / 10, _LONGEST_PAUSE):
            continue
        done, asked = _ask_slurm(*query, "--format=task %K %T"), now
        if done.returncode == 0 or "Invalid job id" in done.stderr:
            listed, answered = dict(re.findall(r"(?m)^task (\S+) (\S+)", done.stdout)), now
            # Tasks that were cancelled before they began share one line.
            shared = next((state for task, state in listed.items() if not task.isdecimal()), None)
            states = [
                listed.get(str(task), shared or (state if state in _ENDED else _FORGOTTEN))
                for task, state in enumerate(states)
            ]
        elif now - answered > _OUTAGE_SECONDS:
            raise EspressoError(f"squeue has failed for {_OUTAGE_SECONDS} s: {done.stderr.strip()}", "Try again later.")
    due = time.monotonic() + _SHARED_DISK_SECONDS
    written = [log for log, state in zip(logs, states, strict=True) if state in ("COMPLETED", "FAILED", _FORGOTTEN)]
    while time.monotonic() < due and any(exit_code(log) is None for log in written):
        time.sleep(0.5)
    return states


def _serve(threads: str, log: str, command: str) -> None:
    """Run one job. The batch script calls this on the compute node. With 0 threads, it takes all that it got."""
    try:
        sys.exit(run_job(Path(log), command, int(threads) or int(os.environ.get("SLURM_CPUS_ON_NODE", 1)), {}))
    except KeyboardInterrupt:
        stop(descendants())
        raise


if __name__ == "__main__":
    run(lambda: _serve(*sys.argv[1:]))
