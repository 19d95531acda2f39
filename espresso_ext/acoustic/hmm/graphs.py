"""LF-MMI's numerator and denominator graphs, in the form that the forward-backward algorithm takes."""

from typing import NamedTuple

import numpy as np

from espresso_ext.kaldi.fst import Fst
from espresso_ext.runtime.errors import EspressoError

TINY = 1e-300
"""A state whose rescaled forward probability is below this counts as unreachable."""
_SETTLING_STEPS = 100


class Hmm(NamedTuple):
    """A graph in which every arc takes one frame. All weights are float64 probabilities."""

    arcs: np.ndarray
    """int32 [arcs, 3]: the source state, the target state and the pdf."""
    weights: np.ndarray
    start: np.ndarray
    final: np.ndarray
    leak: np.ndarray
    """Before each frame, and after the last, a path may jump from any state to state s with the weight leak[s]."""


def numerator_graph(fst: Fst, num_pdfs: int) -> Hmm:
    """The FST's labels must be pdfs plus one."""
    labels = fst.labels
    if len(labels) and not 1 <= labels.min() <= labels.max() <= num_pdfs:
        raise EspressoError(
            f"{fst.name} has labels from {labels.min()} to {labels.max()}, but the model has {num_pdfs} pdfs.",
            "Give graphs of the model's own tree, whose labels are pdfs plus one, with no epsilons.",
        )
    arcs = np.stack([fst.sources, fst.targets, labels - 1], 1).astype(np.int32)
    weights, final = (np.exp(-costs.astype(np.float64)) for costs in (fst.costs, fst.final_costs))
    start = (np.arange(len(final)) == fst.start).astype(np.float64)
    return Hmm(arcs, weights, start, final, np.zeros_like(start))


def denominator_graph(fst: Fst, num_pdfs: int, leak: float) -> Hmm:
    """A graph in which paths may start and end in any state.

    As in Kaldi, the initial probabilities are the mean state occupancy over the FST's first hundred steps. The leak
    has the same distribution.
    """
    hmm = numerator_graph(fst, num_pdfs)
    if not len(hmm.arcs):
        raise EspressoError(f"{fst.name} is empty.", "Give the den.fst that chain-make-den-fst wrote.")
    (sources, targets, _), states = hmm.arcs.T, len(hmm.start)
    transitions = hmm.weights / (hmm.final + np.bincount(sources, hmm.weights, states))[sources]
    occupancy, mean = hmm.start, np.zeros(states)
    for _ in range(_SETTLING_STEPS):
        mean += occupancy / _SETTLING_STEPS
        occupancy = np.bincount(targets, occupancy[sources] * transitions, states)
        occupancy = occupancy / max(occupancy.sum(), TINY)
    return Hmm(hmm.arcs, hmm.weights, mean, np.ones(states), leak * mean)
