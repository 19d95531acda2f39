"""Running jobs on this machine, with the command line of Kaldi's run.pl: `[options] [JOB=1:N] log command...`."""

import math
import os
import re
import shlex
import shutil
import subprocess
import time
from argparse import ArgumentTypeError
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.processes import descendants, exit_status, stop
from espresso_ext.runtime.values import whole_number

USAGE = "Usage: $cmd [--max-jobs-run N] [--num-threads N] [--gpu N] [JOB=1:N] <log> <command>..."
SLOT = "ESPRESSO_SLOT"
"""The variable that numbers the jobs that run at once, from 0. With `--device auto` or `cuda`, it chooses the GPU."""
MAX_JOBS = 100_000
_PASSED_ON = (
    *("PATH", "PYTHONPATH", "PYTHONUTF8", "PYTHONNOUSERSITE"),
    *("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME", "ESPRESSO_BACK_END", "ESPRESSO_CPU"),
)
# Empty lines, the launcher's own lines, the echo of a job script's trap, and the stack trace after Kaldi's errors.
_LOG_NOISE = re.compile(r'^\s*$|^#|^echo "Failed|Stack-Trace|\[0x[0-9a-f]+\]$|^kaldi::KaldiFatalError$')


def exports() -> str:
    """A shell command that exports the environment variables that a job needs. A queue may not pass them on."""
    return shlex.join(["export", *(f"{name}={os.environ[name]}" for name in _PASSED_ON if name in os.environ)])


def available_cores() -> int:
    """The cores that this process may use: its share if it is one of several jobs, or else all."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0:
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def request_memory(cmd: str, needed: int) -> str:
    """The launcher's command, with --mem raised if a job needs more bytes than it asks for, or more than 1 GB."""
    sizes = re.findall(r"--mem[ =]+(\d+\.?\d*)([KMGT]?)", cmd, re.IGNORECASE)
    given = float(sizes[-1][0]) * 1024 ** " KMGT".index(sizes[-1][1].upper() or "M") if sizes else 1 << 30
    return f"{cmd} --mem {math.ceil(needed / (1 << 30)) + 1}G" if 0 < given < needed else cmd


@dataclass
class Request:
    """A parsed command line: the launcher's options, and each job's log and shell command."""

    jobs: list[tuple[Path, str]]
    options: dict[str, str] = field(default_factory=dict)

    def number(self, option: str, default: int, least: int = 1) -> int:
        value = self.options.get(option, str(default))
        try:
            return whole_number(least, MAX_JOBS)(value)
        except ArgumentTypeError as error:
            raise EspressoError(f"{option}: {error}.", USAGE) from None

    def picked(self) -> list[tuple[Path, str]]:
        """The jobs that --pick asks for."""
        pick = {"all": lambda log: True, "failed": lambda log: exit_code(log) != 0}
        pick["incomplete"] = lambda log: exit_code(log) is None
        if (choice := self.options.get("--pick", "all")) not in pick:
            raise EspressoError(f"--pick is {choice!r}.", "Give all, failed or incomplete.")
        return [job for job in self.jobs if pick[choice](job[0])]

    def check_logs(self) -> None:
        if failed := [log for log, _ in self.jobs if exit_code(log) != 0]:
            status = "" if (code := exit_code(failed[0])) is None else f" (code {code})"
            raise EspressoError(
                f"{len(failed)} / {len(self.jobs)} jobs failed, log is in {failed[0]}{status}", log_excerpt(failed[0])
            )


def parse(arguments: list[str]) -> Request:
    rest, options, array = list(arguments), {}, None
    while rest:
        if rest[0].startswith("-"):
            name, equals, value = rest.pop(0).partition("=")
            count = 0 if equals else {"-V": 0, "-pe": 2}.get(name, 1)
            options["--max-jobs-run" if name == "-tc" else name] = " ".join(rest[:count]) or value
            del rest[:count]
        elif not array and (array := re.fullmatch(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?", rest[0])):
            del rest[0]
        else:
            break
    if len(rest) < 2:
        raise EspressoError("expected a log and a command.", USAGE)
    if re.fullmatch(r"\w+=[^/]*:[^/]*", rest[0]):
        raise EspressoError(f"{rest[0]} is not a range of jobs.", USAGE)
    log, command = rest[0], " ".join(map(_quote, rest[1:]))
    if not array:
        return Request([(Path(log), command)], options)
    name, first, last = array[1], int(array[2]), int(array[3] or array[2])
    if not 1 <= first <= last:
        raise EspressoError(f"{array[0]} is not a range of jobs.", f"Count upwards from 1 or more, as in {name}=1:4.")
    if last - first >= MAX_JOBS:
        raise EspressoError(f"{array[0]} is past the limit of {MAX_JOBS:,} jobs.", "Give each job more of the work.")
    if first < last and name not in log:
        raise EspressoError(f"every job would write {log}.", f"Put {name} in the log's name.")
    numbers = map(str, range(first, last + 1))
    return Request([(Path(log.replace(name, job)), command.replace(name, job)) for job in numbers], options)


def _quote(argument: str) -> str:
    """Quote as run.pl does: only an argument with white space, so that a lone | or > still reaches the shell."""
    if re.fullmatch(r"\S+", argument):
        return argument
    return f"'{argument}'" if '"' in argument else f'"{argument}"'


def exit_code(log: Path) -> int | None:
    """The status in a log's last line, or None if the job has not ended."""
    ended = re.match(r"# (?:Ended \(code|Finished .* status) (-?\d+)", tail(log, 1)[0]) if log.exists() else None
    return int(ended[1]) if ended else None


def tail(log: Path, count: int) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - (1 << 16)))
        return file.read().decode(errors="replace").rstrip().split("\n")[-count:]


def log_excerpt(log: Path) -> str:
    """The last lines that the job's programs wrote, indented for an error message."""
    lines = [line for line in tail(log, 200) if not _LOG_NOISE.search(line)] if log.exists() else []
    return "\n".join(f"| {line[:300]}" for line in lines[-12:])


def run_job(log: Path, command: str, threads: int, variables: dict[str, str]) -> int:
    """Run one job, write its log in Kaldi's form, and return its exit status."""
    shares = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("# " + command.replace("\n", "\n# ") + f"\n# Started at {time.ctime()}\n#\n", encoding="utf-8")
    start = time.monotonic()
    with log.open("a") as file:
        shell, environment = ["bash", "-o", "pipefail", "-c", command], os.environ | shares | variables
        code = exit_status(subprocess.Popen(shell, stdout=file, stderr=file, env=environment).wait())
        seconds = round(time.monotonic() - start)
        # A job's last line may lack its newline.
        file.write(f"\n# Accounting: time={seconds} threads={threads}\n")
        file.write(f"# Ended (code {code}) at {time.ctime()}, elapsed time {seconds} seconds\n")
    return code


def launch(request: Request) -> None:
    """Run every job, even after one has failed. Each gets an equal share of the cores, and the GPUs it asks for."""
    jobs, cores, gpus = request.picked(), available_cores(), _gpu_groups(request.number("--gpu", 0, least=0))
    at_once = request.number("--max-jobs-run", len(gpus) or max(1, cores // request.number("--num-threads", 1)))
    at_once = max(1, min(at_once, len(jobs)))
    threads = request.number("--num-threads", max(1, cores // at_once))
    slots: SimpleQueue[int] = SimpleQueue()
    for slot in range(at_once):
        slots.put(slot)

    def run(log: Path, command: str) -> None:
        slot = slots.get()
        number = slot + int(os.environ.get(SLOT, 0))  # This launcher may itself run in a job.
        try:
            masked = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
            run_job(log, command, threads, {SLOT: str(number)} | masked)
        finally:
            slots.put(slot)

    pool = ThreadPoolExecutor(at_once)
    try:
        for future in [pool.submit(run, *job) for job in jobs]:
            future.result()
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        stop(descendants())
        raise
    request.check_logs()


def _gpu_groups(size: int) -> list[str]:
    """The visible GPUs in groups of `size`, each as a value for CUDA_VISIBLE_DEVICES."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if size and visible is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        visible = ",".join(re.findall(r"GPU-\S+", subprocess.run(query, capture_output=True, text=True).stdout))
    names = visible.split(",") if size and visible else []
    return [",".join(names[first : first + size]) for first in range(0, len(names) - size + 1, size)] if names else []
