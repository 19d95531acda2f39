"""The statistics that go with a model: the state prior, and the features' global mean and standard deviation."""

import zipfile
from pathlib import Path

import numpy as np

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.stores.layouts.ark import kaldi_reader

PRIOR_FLOOR = 1e-7
_COUNT_FLOOR = 5e-6


def prior_of_counts(counts: np.ndarray) -> np.ndarray:
    prior = np.maximum(counts / counts.sum(), _COUNT_FLOOR)
    return prior / prior.sum()


def read_prior(file: Path, num_pdfs: int, model: object) -> np.ndarray:
    """Read a prior from a Kaldi vector, in binary or text form."""
    with file.open("rb"), kaldi_reader(file) as kaldi:
        prior = kaldi.DoubleVector.read(str(file.absolute())).numpy().copy()
    if len(prior) != num_pdfs:
        raise EspressoError(
            f"{file} has {len(prior)} pdfs, but {model} has {num_pdfs}.",
            "Give the prior of the model's own alignments.",
        )
    if not (np.isfinite(prior).all() and prior.min() >= 0 and prior.any()):
        raise EspressoError(f"{file} does not hold probabilities.", "Give each pdf's frequency, not its logarithm.")
    return prior


def floored(prior: np.ndarray, floor: float) -> np.ndarray:
    """A pdf that never occurred would otherwise score infinity."""
    if low := int((prior < floor).sum()):
        warn(f"the prior of {low} of the {len(prior)} pdfs is raised to the floor of {floor:g}.")
    return np.maximum(prior, floor)


def read_cmvn(file: Path, dim: int) -> np.ndarray:
    """The `mean` and `std` of an .npz file, as a [2, dim] array."""
    try:
        with np.load(file) as stored:
            cmvn = np.array([stored["mean"], stored["std"]], np.float32)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise EspressoError(
            f"{file} is not an .npz file with `mean` and `std`.", "Write it with numpy.savez."
        ) from None
    if cmvn.shape != (2, dim) or not np.isfinite(cmvn).all() or cmvn[1].min() <= 0:
        raise EspressoError(
            f"{file} has statistics of shape {cmvn.shape[1:]}, and its smallest `std` is {cmvn[1].min():g}.",
            f"Give {dim} finite means, and {dim} standard deviations above 0.",
        )
    return cmvn
