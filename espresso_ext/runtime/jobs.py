"""Running a step's work through `$cmd`, and telling the user why it failed."""

import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espresso_ext.runtime import home, lease
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.launcher import exit_code, exports, log_excerpt, tail
from espresso_ext.runtime.output import Output
from espresso_ext.runtime.processes import descendants, stop
from espresso_ext.runtime.progress import showing_progress
from espresso_ext.runtime.script import run

Progress = Callable[[], float]
"""Returns the share of the work that is done."""

_PREAMBLE = """set -euo pipefail
JOB=$1
{exports}
if [ $# -gt 1 ]; then exec {guard} "$2" bash "$0" "$JOB"; fi
trap 'echo "Failed; the programs of the last command above ended with status ${{PIPESTATUS[*]}}." >&2' ERR
set -v
"""
_CANCEL_SECONDS = 60
_LITTLE_SPACE = 100_000_000


@dataclass(frozen=True)
class Jobs:
    """A launcher with its options, as Kaldi's $cmd, and the number of parallel jobs."""

    cmd: str = "run.py"
    nj: int = 1

    @property
    def is_local(self) -> bool:
        """Whether the jobs run on this machine."""
        return Path([*shlex.split(self.cmd), ""][0]).name in ("run.py", "run.pl")

    def shell(
        self,
        out: Output,
        name: str,
        script: str,
        count: int = 1,
        resumes: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """Run `script` in `out.work` for each $JOB from 1 to `count`. A failure anywhere in a pipe fails it.

        With `resumes`, a job that an interrupted run finished is not run again.
        """
        if resumes:
            script = f"if [ -e .{name}.$JOB.done ]; then exit; fi\n{script}\ntouch .{name}.$JOB.done"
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
        self._launch(out, out.step, f"cd {shlex.quote(str(Path.cwd()))}\n{command}", len(calls), progress)
        return [pickle.loads(Path(f"{file}.answer").read_bytes()) for file in files]

    def _launcher(self) -> list[str]:
        name, *options = shlex.split(self.cmd) or [""]
        if name.removeprefix("utils/") in ("run.py", "slurm.py"):
            return [sys.executable, str(home.ROOT / "utils" / Path(name).name), *options]
        if not shutil.which(name):
            raise EspressoError(f"cannot find the job launcher {self.cmd!r}.", "Source path.sh, or correct cmd.sh.")
        return [name, *options]

    def _launch(self, out: Output, name: str, script: str, count: int, progress: Progress | None) -> None:
        launcher, file = self._launcher(), out.log / f"{name}.sh"
        out.log.mkdir(exist_ok=True)
        guard = shlex.join([sys.executable, "-m", lease.__name__, str(out.lease)])
        file.write_text(f"{_PREAMBLE.format(exports=exports(), guard=guard)}{script}\n", encoding="utf-8")
        logs = [out.log / f"{name}.{job}.log" for job in range(1, count + 1)]
        for log in logs:
            log.unlink(missing_ok=True)
        index = "JOB"
        while index in str(file.absolute()):  # The launcher replaces this word wherever it stands.
            index += "X"
        log = out.log.absolute() / f"{name}.{index}.log"
        job = ["bash", _protect(str(file.absolute())), index, out.lease.read_text()]
        command = [*launcher, f"{index}=1:{count}", str(log), *job]
        with (
            tempfile.TemporaryFile("w+") as printed,
            subprocess.Popen(command, stdout=printed, stderr=printed) as process,
        ):
            try:
                _watch(process, str(out.path), progress)
            except BaseException:
                _cancel(process)
                raise
            if process.returncode:
                printed.seek(0)
                raise failure(logs, printed.read())
        list(out.work.iterdir())  # This makes an NFS client drop its cached view, which lacks the jobs' files.


def _cancel(launcher: subprocess.Popen) -> None:
    """Stop the launcher and then its jobs, since Kaldi's launchers leave theirs running."""
    started = descendants()
    launcher.terminate()
    with suppress(subprocess.TimeoutExpired):
        launcher.wait(_CANCEL_SECONDS)
    stop(started)


def _protect(argument: str) -> str:
    """Escape an argument so that it reaches the job unchanged, after the launcher's own quoting."""
    if not re.search(r"\s", argument):
        return shlex.quote(argument)
    return argument.replace("'", "'\\''") if '"' in argument else re.sub(r"([$`\\])", r"\\\1", argument)


def _watch(process: subprocess.Popen, label: str, progress: Progress | None) -> None:
    """Wait for the process. A script shows its progress meanwhile."""
    if progress is None:
        process.wait()
        return
    with showing_progress(label) as show:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=1)
            show(progress())


def failure(logs: list[Path], launcher_printed: str) -> EspressoError:
    """The error to show when some jobs have failed."""
    error, folder = _cause(logs, launcher_printed), logs[0].parent
    if (free := shutil.disk_usage(folder).free) < _LITTLE_SPACE:
        remedy = "Make room, and run the same command again to resume."
        return EspressoError(
            f"a job failed, and the disk of {folder} has {free / 1e6:.0f} MB free. {remedy}", str(error)
        )
    return error


def _cause(logs: list[Path], launcher_printed: str) -> EspressoError:
    failed = [log for log in logs if log.exists() and exit_code(log) != 0]
    if not failed:
        return EspressoError("the job launcher failed:", launcher_printed.strip().removeprefix("error: "))
    text = "\n".join(tail(failed[0], 200))
    # Prefer our own error message, unless it only reports that the next program in the pipe has ended.
    text = re.sub(r"error: broken pipe.*(\n {7}.*)*", "", text)
    if ours := re.search(r"^error: (.*(?:\n {7}.*)*)", text, re.MULTILINE):
        return EspressoError(ours[1].replace("\n" + " " * 7, "\n"), f"(from {failed[0]})")
    status = "no status" if (code := exit_code(failed[0])) is None else f"status {code}"
    problem = f"{len(failed)} of {len(logs)} jobs failed, with {status}. The end of {failed[0]}:"
    return EspressoError(problem, log_excerpt(failed[0]))


def _serve(file: Path) -> None:
    """The job's side of `Jobs.call`."""
    function, arguments = pickle.loads(file.read_bytes())
    Path(f"{file}.answer").write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    run(lambda: _serve(Path(sys.argv[1])))
