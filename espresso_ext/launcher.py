"""Kaldi's `$cmd [options] [JOB=1:N] log command...` contract, on this machine."""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from espresso_ext.errors import EspressoError

USAGE = "Usage: run.py [--max-jobs-run N] [--num-threads N] [JOB=1:N] <log> <command>..."


def available_cores() -> int:
    """The cores that this process may use: its share if it is one of several jobs, or else all."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0:
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass
class Request:
    """A parsed command line: one (log, shell command) pair a job."""

    jobs: list[tuple[Path, str]]
    options: dict[str, str] = field(default_factory=dict)

    def number(self, option: str, default: int) -> int:
        value = self.options.get(option, str(default))
        if not value.isdecimal() or int(value) < 1:
            raise EspressoError(f"{option} needs a whole number above 0, not {value!r}.", USAGE)
        return int(value)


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
    if first < last and name not in log:
        raise EspressoError(f"every job would write {log}.", f"Put {name} in the log's name.")
    numbers = map(str, range(first, last + 1))
    return Request([(Path(log.replace(name, job)), command.replace(name, job)) for job in numbers], options)


def _quote(argument: str) -> str:
    if re.fullmatch(r"\S+", argument):
        return argument
    return f"'{argument}'" if '"' in argument else f'"{argument}"'


def exit_code(log: Path) -> int | None:
    """The status in a log's last line, or None if the job has not ended."""
    ended = re.match(r"# Ended \(code (-?\d+)", tail(log, 1)[0]) if log.exists() else None
    return int(ended[1]) if ended else None


def tail(log: Path, count: int) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - (1 << 16)))
        return file.read().decode(errors="replace").rstrip().split("\n")[-count:]


def launch(request: Request) -> None:
    """Run every job, even after one fails, giving each an equal share of the cores."""
    pick = {"all": lambda log: True, "failed": lambda log: exit_code(log) != 0}
    pick["incomplete"] = lambda log: exit_code(log) is None
    if (choice := request.options.get("--pick", "all")) not in pick:
        raise EspressoError(f"--pick is {choice!r}.", "Give all, failed or incomplete.")
    jobs = [job for job in request.jobs if pick[choice](job[0])]

    cores = available_cores()
    at_once = request.number("--max-jobs-run", max(1, cores // request.number("--num-threads", 1)))
    at_once = max(1, min(at_once, len(jobs)))
    threads = request.number("--num-threads", max(1, cores // at_once))
    shares = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))

    def run(log: Path, command: str) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("# " + command.replace("\n", "\n# ") + f"\n# Started at {time.ctime()}\n#\n", encoding="utf-8")
        start = time.monotonic()
        with log.open("a") as file:
            shell = ["bash", "-o", "pipefail", "-c", command]
            status = subprocess.run(shell, stdout=file, stderr=file, env=os.environ | shares).returncode
            code = status if status >= 0 else 128 - status
            seconds = round(time.monotonic() - start)
            # A job's last line may lack its newline.
            file.write(f"\n# Accounting: time={seconds} threads={threads}\n")
            file.write(f"# Ended (code {code}) at {time.ctime()}, elapsed time {seconds} seconds\n")

    pool = ThreadPoolExecutor(at_once)
    try:
        for future in [pool.submit(run, *job) for job in jobs]:
            future.result()
    except BaseException:
        import psutil

        pool.shutdown(wait=False, cancel_futures=True)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.terminate()
        raise

    if failed := [log for log, _ in request.jobs if exit_code(log) != 0]:
        raise EspressoError(f"{len(failed)} / {len(request.jobs)} jobs failed, log is in {failed[0]}")
