"""Running a step's work through `$cmd`, and telling the user why it failed."""

import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espresso_ext import cli
from espresso_ext.errors import EspressoError
from espresso_ext.launcher import exit_code, tail
from espresso_ext.output import Output

Progress = Callable[[], float]
"""The share of the work that is done."""

_PREAMBLE = """set -euo pipefail
trap 'echo "Failed; the programs of the last command above ended with status ${PIPESTATUS[*]}." >&2' ERR
JOB=$1
set -v
"""


@dataclass(frozen=True)
class Jobs:
    cmd: str = "run.py"
    nj: int = 1

    def shell(self, out: Output, name: str, script: str, count: int = 1, progress: Progress | None = None) -> None:
        """Run `script` in `out.work` for each $JOB from 1 to `count`. A failure anywhere in a pipe fails it."""
        self._launch(out, name, f"cd {shlex.quote(str(out.work))}\n{script}", count, progress)

    def call(
        self, out: Output, function: Callable[..., Any], calls: Sequence[tuple], progress: Progress | None = None
    ) -> list[Any]:
        """The results of `function(*arguments)`, with a job for each of `calls`."""
        if not calls:
            return []
        files = [out.work / f".call.{job}" for job in range(1, len(calls) + 1)]
        for file, arguments in zip(files, calls, strict=True):
            file.write_bytes(pickle.dumps((function, arguments)))
        command = shlex.join([sys.executable, "-m", __name__, str(out.work / ".call.")]) + '"$JOB"'
        self._launch(out, out.step, command, len(calls), progress)
        return [pickle.loads(file.read_bytes()) for file in files]

    def _launch(self, out: Output, name: str, script: str, count: int, progress: Progress | None) -> None:
        launcher = shlex.split(self.cmd)
        if not launcher or not shutil.which(launcher[0]):
            raise EspressoError(f"cannot find the job launcher {self.cmd!r}.", "Source path.sh, or correct cmd.sh.")
        file = out.log / f"{name}.sh"
        out.log.mkdir(exist_ok=True)
        file.write_text(f"{_PREAMBLE}{script}\n", encoding="utf-8")
        logs = [out.log / f"{name}.{job}.log" for job in range(1, count + 1)]
        for log in logs:
            log.unlink(missing_ok=True)
        index = "JOB"
        while index in str(file.absolute()):  # The launcher replaces this word wherever it stands.
            index += "X"
        log = out.log.absolute() / f"{name}.{index}.log"
        command = [*launcher, f"{index}=1:{count}", str(log), "bash", _protect(str(file.absolute())), index]
        with tempfile.TemporaryFile("w+") as said, subprocess.Popen(command, stdout=said, stderr=said) as process:
            try:
                _watch(process, str(out.path), progress)
            finally:
                process.terminate()
            if process.returncode:
                said.seek(0)
                raise _failure(logs, said.read())


def _protect(argument: str) -> str:
    """Spell an argument so that it reaches the job as it is, after the launcher's own quoting."""
    if not re.search(r"\s", argument):
        return shlex.quote(argument)
    return argument.replace("'", "'\\''") if '"' in argument else re.sub(r"([$`\\])", r"\\\1", argument)


def _watch(process: subprocess.Popen, label: str, progress: Progress | None) -> None:
    """Wait, with a bar on a terminal and a line every half minute elsewhere."""
    if progress is None:
        process.wait()
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    due = time.monotonic() + 30
    with tqdm(desc=label, total=1, bar_format=layout, disable=None, leave=False, smoothing=0) as bar:
        while True:
            try:
                process.wait(timeout=1)
                return
            except subprocess.TimeoutExpired:
                if not bar.disable:
                    bar.update(progress() - bar.n)
                elif time.monotonic() > due:
                    due += 30
                    print(f"{label}: {progress():.0%} done", file=sys.stderr, flush=True)


def _failure(logs: list[Path], launcher_said: str) -> EspressoError:
    failed = [log for log in logs if log.exists() and exit_code(log) != 0]
    if not failed:
        return EspressoError("the job launcher failed:", launcher_said.strip().removeprefix("error: "))
    text = "\n".join(tail(failed[0], 200))
    # Our own message says it best, unless it only reports that the next program in the pipe went away.
    text = re.sub(r"error: broken pipe.*(\n {7}.*)*", "", text)
    if ours := re.search(r"^error: (.*(?:\n {7}.*)*)", text, re.MULTILINE):
        return EspressoError(ours[1].replace("\n" + " " * 7, "\n"), f"(from {failed[0]})")
    # Left out: the launcher's lines, the echo of the trap, and the C++ stack trace that follows Kaldi's errors.
    noise = r'^\s*$|^#|^echo "Failed|Stack-Trace|\[0x[0-9a-f]+\]$|^kaldi::KaldiFatalError$'
    lines = [line for line in text.split("\n") if not re.search(noise, line)]
    ending = "\n".join(f"| {line[:300]}" for line in lines[-12:])
    return EspressoError(f"{len(failed)} of {len(logs)} jobs failed. The end of {failed[0]}:", ending)


def _serve(file: Path) -> None:
    """The job's side of `Jobs.call`."""
    function, arguments = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    cli.run(lambda: _serve(Path(sys.argv[1])))
