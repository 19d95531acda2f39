"""Writing matrices to a Kaldi wspecifier. No Kaldi program is needed."""

import io
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint
from espresso_ext.runtime.ownership import publishing_file
from espresso_ext.stores.layouts.ark import write_header

Matrices = Iterable[tuple[str, np.ndarray]]
_OPTIONS = {"ark", "scp", "t", "b", "f", "nf", "p"}


class Wspecifier:
    """Where matrices go: an archive in binary or text form, and optionally an scp file that indexes it."""

    def __init__(self, text: str) -> None:
        prefix, _, rest = text.partition(":")
        options = prefix.split(",")
        self.text, self._is_text = text, "t" in options
        count = 2 if "scp" in options else 1
        self._targets = [target.strip() for target in rest.split(",", count - 1)]
        if "ark" not in options or set(options) - _OPTIONS or len(set(self._targets) - {""}) != count:
            raise EspressoError(
                f"{text!r} is not a wspecifier.",
                "Give ark:-, ark:FILE, ark,t:FILE, ark,scp:ARK,SCP or 'ark:| COMMAND'.",
            )
        if count == 2 and not _is_file(self._targets[0]):
            raise EspressoError(f"{text!r} asks for an scp of a stream.", "Give a file as the archive.")
        if folders := [target for target in self._targets if Path(target).is_dir()]:
            raise EspressoError(f"{folders[0]} is a folder.", "Give a file name in the wspecifier.")

    def write(self, matrices: Matrices, made_from: str = "") -> None:
        """A file appears only once it is complete, and never replaces a file of the user's or one of `made_from`."""
        inputs = Fingerprint(made_from).files
        try:
            with ExitStack() as stack:
                # The archive is opened last, so that it is in place before its index is.
                *indexes, archive = (stack.enter_context(_open(target, inputs)) for target in reversed(self._targets))
                for key, matrix in matrices:
                    for index in indexes:
                        index.write(f"{key} {self._targets[0]}:{archive.tell() + len(key.encode()) + 1}\n".encode())
                    (_write_text if self._is_text else write_binary)(archive, key, matrix)
                    archive.flush()
        except BrokenPipeError:
            raise EspressoError(
                f"broken pipe: the program that reads {self.text!r} stopped before the last matrix.",
                "Its own message, if it gave one, has the cause.",
            ) from None


def write_matrices(wspecifier: str, matrices: Matrices) -> None:
    Wspecifier(wspecifier).write(matrices)


def write_binary(file: IO[bytes], key: str, matrix: np.ndarray) -> None:
    write_header(file, key, *matrix.shape)
    file.write(matrix.astype("<f4", copy=False).tobytes())


def _write_text(file: IO[bytes], key: str, matrix: np.ndarray) -> None:
    rows = io.StringIO()
    np.savetxt(rows, matrix, "%.7g", newline=" \n  ")
    file.write(f"{key}  [\n  {rows.getvalue().rstrip()} ]\n".encode())


def _is_file(target: str) -> bool:
    """False for the standard output, a command, a named pipe or a device."""
    if target == "-" or target.startswith(("|", "/dev/stdout", "/dev/fd/")):
        return False
    return Path(target).is_file() or not Path(target).exists()


@contextmanager
def _open(target: str, inputs: Iterable[str]) -> Iterator[IO[bytes]]:
    """We start a command ourselves, because Kaldi ignores the failure of one."""
    if target.startswith("|"):
        with subprocess.Popen(["bash", "-o", "pipefail", "-c", target[1:]], stdin=subprocess.PIPE) as command:
            assert command.stdin
            yield command.stdin
        if command.returncode:
            raise EspressoError(
                f"`{target[1:].strip()}` failed with status {command.returncode}.",
                "Its own message, above, has the cause.",
            )
    elif _is_file(target):
        path = Path(target)
        if path.exists() and not path.stat().st_size:  # Scripts often make the file first, with mktemp.
            path.unlink()
        with publishing_file(path, inputs=inputs) as temporary, temporary.open("wb") as file:
            yield file
    else:
        with open(sys.stdout.fileno() if target == "-" else target, "wb", closefd=target != "-") as file:
            yield file
