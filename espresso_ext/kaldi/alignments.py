"""Frame targets: the store that align.py wrote, or the alignment dir of one's own Kaldi recipe."""

import gzip
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.kaldi.programs import model_info, require_kaldi
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint, digest_files, read_lines
from espresso_ext.stores.arrays import ArrayStore
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.base import ForeignStore


class HeldAlignments(ForeignStore):
    """Alignments that are held in memory because their files have no index. A frame usually takes two bytes."""

    def __init__(self, path: Path, pdfs: Iterator[tuple[str, np.ndarray]], files: list[Path]) -> None:
        held = [(key, each.astype(np.int16 if abs(each).max(initial=0) < 1 << 15 else np.int32)) for key, each in pdfs]
        if not any(len(each) for _, each in held):
            raise EspressoError(f"{path} holds no alignments.", "Give alignments with a label for each frame.")
        super().__init__(path, ((key, len(each), 1) for key, each in held), np.dtype(np.int32), files)
        self._pdfs = dict(held)

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._pdfs[utterance][start:stop, None].astype(np.int32)


def open_alignments(path: Path) -> Store:
    archives = sorted(path.glob("ali.*.gz"))
    if archives and not (path / "store.json").exists():
        return _open_kaldi_dir(path, archives)
    store = ArrayStore(path, "the alignments", 2)
    if "num_pdfs" not in store.source:
        raise EspressoError(f"{path} holds no alignments.", "Give the output of steps/align.py, or Kaldi's ali dir.")
    return store


def parse_pdfs(lines: Iterator[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each utterance's pdfs, from the lines of a Kaldi text archive of integer vectors."""
    return ((utterance, np.array(pdfs, np.int32)) for utterance, *pdfs in map(str.split, lines))


def _open_kaldi_dir(path: Path, archives: list[Path]) -> Store:
    require_kaldi()
    model, tree, jobs, factor = (path / name for name in ("final.mdl", "tree", "num_jobs", "frame_subsampling_factor"))
    if not model.exists():
        raise EspressoError(f"{model} is missing.", "Copy in the model that made these alignments.")
    if jobs.exists() and _first_line(jobs) != str(len(archives)):
        raise EspressoError(f"{jobs} says {_first_line(jobs)}, but there are {len(archives)} ali.*.gz.", "Align again.")
    if factor.exists() and _first_line(factor) != "1":
        raise EspressoError(
            f"{path} is subsampled by {_first_line(factor)}.", "Give alignments at 10 ms, such as a GMM's."
        )
    store = HeldAlignments(
        path, (each for archive in archives for each in _to_pdfs(archive, model)), [model, *archives]
    )
    store.id = Fingerprint(store.id, [tree])
    identity = str(digest_files(tree)) if tree.exists() else None  # A checkpoint can hold only a plain string.
    store.source = {"tree": identity, "num_pdfs": model_info(model)["pdfs"], "frame_shift": FRAME_SHIFT}
    return store


def _first_line(file: Path) -> str:
    return next(read_lines(file), (0, ""))[1]


def _to_pdfs(archive: Path, model: Path) -> Iterator[tuple[str, np.ndarray]]:
    try:
        command = ["ali-to-pdf", str(model.absolute()), "ark:-", "ark,t:-"]
        done = subprocess.run(command, input=gzip.decompress(archive.read_bytes()), capture_output=True, check=True)
    except (subprocess.CalledProcessError, gzip.BadGzipFile, EOFError, zlib.error):
        raise EspressoError(f"{archive} is damaged, or was not made with {model}.", "Align again.") from None
    return parse_pdfs(iter(done.stdout.decode(errors="replace").splitlines()))
