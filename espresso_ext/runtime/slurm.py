"""Kaldi's `$cmd` contract, on a Slurm cluster: one array job, which is watched, retried and cancelled."""

import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import read_lines, write_lines
from espresso_ext.runtime.launcher import Request, exit_code, exports, run_job
from espresso_ext.runtime.processes import descendants, stop
from espresso_ext.runtime.script import run

_BUILT_IN = {
    ("mem", "*"): "--mem $0",
    ("time", "*"): "--time $0",
    ("partition", "*"): "--partition $0",
    ("num_threads", "*"): "--cpus-per-task $0",
    ("gpu", "0"): "",
    ("gpu", "*"): "--gres gpu:$0",
}
_OUR_OWN = ("config", "max_jobs_run", "pick", "retries", "V")
_INTERRUPTED = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_ENDED = _INTERRUPTED | {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
_REMEDIES = {"TIMEOUT": "Raise --time", "OUT_OF_MEMORY": "Raise --mem"}
_FORGOTTEN = "FORGOTTEN"
"""Slurm lists a job for only some minutes after its end."""
_LONGEST_PAUSE, _SHARED_DISK_SECONDS, _OUTAGE_SECONDS = 10, 30, 900

Job = tuple[Path, str]


def sbatch_command(options: dict[str, str]) -> list[str]:
    """From our options and the site's file, which has the form of Kaldi's conf/slurm.conf."""
    given = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
    file, command, rules = Path(given.get("config", "conf/slurm.conf")), "sbatch", dict(_BUILT_IN)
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
                f"{file}, line {number}: {line[:80]!r} is no rule.",
                "Write `command sbatch FLAGS`, `option NAME=VALUE FLAGS` or `default NAME=VALUE`.",
            )
    parts = [(command, "")]
    for name, value in given.items():
        if (flags := rules.get((name, value), rules.get((name, "*")))) is None and name not in _OUR_OWN:
            raise EspressoError(
                f"slurm.py has no option --{name.replace('_', '-')} {value}.",
                f"Add a line such as `option {name}=* --{name.replace('_', '-')} $0` to the file of --config.",
            )
        parts.append((flags or "", value))
    try:
        return [word.replace("$0", value) for flags, value in parts for word in shlex.split(flags)]
    except ValueError as error:
        raise EspressoError(f"{file}: {error}.", "Close each quote.") from None


def launch(request: Request) -> None:
    sbatch, jobs = sbatch_command(request.options), request.picked()
    retries, threads = request.number("--retries", 3, least=0), request.number("--num-threads", 1)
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
    """Say in the log what only Slurm knows."""
    if exit_code(log) != 0 and (state != "FAILED" or exit_code(log) is None):
        remedy = _REMEDIES.get(state, f"Its own output is in {log.parent / 'q'}. Run the same command again")
        with log.open("a") as file:
            file.write(f"\nerror: Slurm ended the job as {state}. {remedy}.\n# Ended (code {exit_code(log) or 1})\n")


def _run_array(sbatch: list[str], jobs: list[Job], threads: int, at_once: int) -> list[str]:
    """Each job's last state."""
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
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    submission = subprocess.Popen([*sbatch, *flags, str(script)], text=True, start_new_session=True, **pipes)  # type: ignore[call-overload]
    number = ""
    try:
        said, complaint = submission.communicate()
        if submission.returncode or not (number := _job_number(said)):
            raise EspressoError(f"{shlex.join(sbatch)} failed: {complaint.strip()}", "Correct cmd.sh, or its --config.")
        return _wait(number, [log for log, _ in jobs])
    except BaseException:
        if number := number or (submission.returncode is None and _job_number(submission.communicate()[0])) or "":
            subprocess.run(["scancel", number], capture_output=True, start_new_session=True)
        raise


def _job_number(said: str) -> str:
    return next(iter(re.findall(r"(?m)^\d+", said)), "")


def _wait(number: str, logs: list[Path]) -> list[str]:
    """Slurm is asked less often as time goes on, and at once when every log has its last line."""
    states, started = [""] * len(logs), time.monotonic()
    asked = answered = started
    while not all(state in _ENDED or state == _FORGOTTEN for state in states):
        time.sleep(min(0.1 + (time.monotonic() - started) / 50, 2))
        now = time.monotonic()
        if all(exit_code(log) == 0 for log in logs):
            return ["COMPLETED"] * len(logs)
        if now - asked < min(0.5 + (now - started) / 10, _LONGEST_PAUSE):
            continue
        query = ["squeue", "--noheader", "--array", "--states=all", f"--jobs={number}", "--format=%K %T"]
        done, asked = subprocess.run(query, capture_output=True, text=True), now
        if done.returncode == 0 or "Invalid job id" in done.stderr:
            listed, answered = dict(re.findall(r"(?m)^(\d+) (\S+)", done.stdout)), now
            whole = next(iter(re.findall(r"(?m)^\D\S* (\S+)", done.stdout)), None)  # Cancelled before any began.
            states = [
                listed.get(str(task), whole or (state if state in _ENDED else _FORGOTTEN))
                for task, state in enumerate(states)
            ]
        elif now - answered > _OUTAGE_SECONDS:
            raise EspressoError(f"squeue has failed for {_OUTAGE_SECONDS} s: {done.stderr.strip()}", "Try again later.")
    due = time.monotonic() + _SHARED_DISK_SECONDS
    written = [log for log, state in zip(logs, states, strict=True) if state in ("COMPLETED", _FORGOTTEN)]
    while time.monotonic() < due and any(exit_code(log) is None for log in written):
        time.sleep(0.5)
    return states


def _serve(threads: str, log: str, command: str) -> None:
    """The job's side."""
    try:
        sys.exit(run_job(Path(log), command, int(threads), {}))
    except KeyboardInterrupt:
        stop(descendants())
        raise


if __name__ == "__main__":
    run(lambda: _serve(*sys.argv[1:]))
