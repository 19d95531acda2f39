"""Writing matrices to a Kaldi wspecifier."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from espresso_ext.kaldi.programs import require_kaldi
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import replacing
from espresso_ext.stores.layouts.ark import write_header

Matrices = Iterable[tuple[str, np.ndarray]]


def write_matrices(wspecifier: str, matrices: Matrices) -> None:
    """We open pipes ourselves, because Kaldi lets the failure of one pass."""
    kind, _, target = wspecifier.partition(":")
    if "ark" not in kind.split(",") or not target.strip():
        raise EspressoError(f"{wspecifier!r} is not a wspecifier.", "Give ark:-, ark:FILE or 'ark:| COMMAND'.")
    command = target.strip()[1:] if target.strip().startswith("|") else None
    try:
        if kind != "ark":  # Text archives and scp files are Kaldi's to write.
            require_kaldi()
            if command:
                _write_to(f'copy-matrix ark:- "$1" | {command}', matrices, f"{kind}:-")
            else:
                _write_to('copy-matrix ark:- "$1"', matrices, wspecifier)
        elif command:
            _write_to(command, matrices)
        elif target == "-":
            with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
                _write(stdout, matrices)
        elif Path(target).exists() and not Path(target).is_file():  # A named pipe or a device.
            with Path(target).open("wb") as file:
                _write(file, matrices)
        else:
            with replacing(Path(target)) as temporary, temporary.open("wb") as file:
                _write(file, matrices)
    except BrokenPipeError:
        raise EspressoError(
            f"broken pipe: the program that reads {wspecifier!r} stopped before the last matrix.",
            "Its own message, if it gave one, has the cause.",
        ) from None


def _write_to(command: str, matrices: Matrices, *arguments: str) -> None:
    with subprocess.Popen(["bash", "-o", "pipefail", "-c", command, "bash", *arguments], stdin=subprocess.PIPE) as sink:
        assert sink.stdin
        _write(sink.stdin, matrices)
    if sink.returncode:
        raise EspressoError(
            f"`{command.strip()}` failed with status {sink.returncode}.", "Its own message, above, has the cause."
        )


def _write(file: IO[bytes], matrices: Matrices) -> None:
    for key, matrix in matrices:
        write_header(file, key, *matrix.shape)
        file.write(matrix.astype("<f4", copy=False).tobytes())
        file.flush()
