"""Writing matrices to a Kaldi wspecifier."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from espresso_ext.errors import EspressoError
from espresso_ext.files import replacing
from espresso_ext.kaldi.programs import require_kaldi

Matrices = Iterable[tuple[str, np.ndarray]]


def write_matrices(wspecifier: str, matrices: Matrices) -> None:
    """We open pipes ourselves, because kaldi-io and Kaldi both let the failure of one pass."""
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
    kaldi_io = _import_kaldi_io()
    for key, matrix in matrices:
        file.write(f"{key} ".encode())  # kaldi-io would encode the key as Latin-1.
        kaldi_io.write_mat(file, matrix)
        file.flush()


def _import_kaldi_io() -> Any:
    """On import it edits PATH, and complains unless KALDI_ROOT exists."""
    saved = dict(os.environ)
    os.environ["KALDI_ROOT"] = os.sep
    try:
        import kaldi_io
    finally:
        os.environ.clear()
        os.environ.update(saved)
    return kaldi_io
