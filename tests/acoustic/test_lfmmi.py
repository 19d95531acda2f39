"""The objective against a sum over every path, one by one."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import shell

from espresso_ext import EspressoError
from espresso_ext.acoustic import lfmmi
from espresso_ext.acoustic.hmm.graphs import denominator_graph, numerator_graph
from espresso_ext.compute import kernels
from espresso_ext.kaldi.fst import Fst, read_fst

PDFS = 3


def random_fst(random, states=3):
    """Every state has a loop and is final, so there is a path of any length."""
    sources, targets = (np.append(np.arange(states), random.integers(states, size=3)) for _ in range(2))
    return Fst(
        "fst",
        1,
        random.random(states),
        sources,
        targets,
        random.integers(1, PDFS + 1, len(sources)),
        random.random(len(sources)),
    )


def log_sum(fst, y, start, final, leak):
    """Between two arcs, and at both ends, a path stays in its state or leaks to any other."""
    total = 0
    for path in itertools.product(range(len(fst.labels)), repeat=len(y)):
        path = list(path)
        weight = (start + leak)[fst.sources[path[0]]] * (final[fst.targets[path[-1]]] + leak @ final)
        weight *= np.prod(
            [(fst.targets[a] == fst.sources[b]) + leak[fst.sources[b]] for a, b in itertools.pairwise(path)]
        )
        if weight:
            total = total + weight * (y[range(len(y)), fst.labels[path] - 1].sum() - fst.costs[path].sum()).exp()
    return total.log()


def settled(fst):
    steps = np.zeros((3, 3))
    np.add.at(steps, (fst.sources, fst.targets), np.exp(-fst.costs))
    steps /= (steps.sum(1) + np.exp(-fst.final_costs))[:, None]
    states = [np.linalg.matrix_power(steps, n)[fst.start] for n in range(100)]
    return np.mean([state / state.sum() for state in states], 0)


@pytest.mark.parametrize("back_end", ["native", "torch"])
@given(st.integers(0, 999), st.sampled_from([[3], [1, 3, 2], [2, 1] * 5]), st.sampled_from([0, 0.1]))
def test_the_loss_and_its_gradient_are_those_of_brute_force(back_end, seed, lengths, leak):
    random = np.random.default_rng(seed)
    den, nums = random_fst(random), [random_fst(random) for _ in lengths]
    outputs = torch.tensor(15 * random.normal(size=(len(lengths), 3, PDFS)), requires_grad=True)
    wanted, start = 0, settled(den)
    for raw, length, num in zip(outputs, lengths, nums, strict=True):
        y = raw[:length].clamp(-30, 30)
        said = log_sum(num, y, np.eye(3)[num.start], np.exp(-num.final_costs), np.zeros(3))
        [posteriors] = torch.autograd.grad(said, y, retain_graph=True)
        wanted = wanted + log_sum(den, y, start, np.ones(3), leak * start) - 1.2 * said
        wanted = wanted - 0.3 * (posteriors * raw[:length].log_softmax(1)).sum() + 0.005 * raw[:length].square().sum()

    objective = lfmmi.MmiLoss(denominator_graph(den, PDFS, leak), numerator_weight=0.2, frame_weight=0.3, l2=0.01)
    with pytest.MonkeyPatch.context() as patch:
        if back_end == "torch":
            patch.setattr(kernels, "load", lambda *_: None)
        found = objective(
            outputs, torch.tensor(lengths), [lfmmi.Numerator(numerator_graph(num, PDFS)) for num in nums]
        ).total
    assert found.item() == pytest.approx(wanted.item(), abs=1e-3)
    torch.testing.assert_close(*(torch.autograd.grad(each, outputs)[0] for each in (found, wanted)), atol=1e-5, rtol=0)


def compiled(folder, text):
    shell("fstcompile --acceptor >a.fst", input=text, cwd=folder)
    return read_fst(str(folder / "a.fst"))


def test_an_utterance_too_short_for_its_graph_teaches_nothing_and_spares_the_rest(tmp_path):
    fst = compiled(tmp_path, "0 1 1 0.5\n1 2 3\n2 2 2\n2 1.5\n")
    assert (fst.labels.tolist(), fst.targets.tolist(), fst.final_costs.tolist()) == (
        [1, 3, 2],
        [1, 2, 2],
        [np.inf, np.inf, 1.5],
    )
    outputs = torch.zeros(2, 2000, PDFS, requires_grad=True)
    objective = lfmmi.MmiLoss(denominator_graph(random_fst(np.random.default_rng(0)), PDFS, 0.1))
    losses = objective(outputs - 25, torch.tensor([1, 2000]), [lfmmi.Numerator(numerator_graph(fst, PDFS))] * 2)
    losses.total.backward()
    assert losses.failed == [0] and losses.total.isfinite() and not outputs.grad[0].any() and outputs.grad[1].any()


@pytest.mark.parametrize(("tolerance", "places"), [(0, 1), (2, 5), (99, 9)])
def test_an_alignment_leaves_a_boundary_only_its_tolerance(tmp_path, tolerance, places):
    """Two phones in 10 frames, against a denominator with one path."""
    graph, den = (
        numerator_graph(compiled(tmp_path, text), PDFS) for text in ("0 1 1\n1 1 1\n1 2 2\n2 2 2\n2\n", "0 0 1\n0\n")
    )
    said = lfmmi.Numerator(graph, np.array([0] * 5 + [1] * 5))
    losses = lfmmi.MmiLoss(den, tolerance=tolerance)(torch.zeros(1, 10, PDFS), torch.tensor([10]), [said])
    assert losses.mmi == pytest.approx(-np.log(places))


def test_graphs_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(EspressoError, match="labels from 4 to 4, but the model has 3 pdfs"):
        numerator_graph(compiled(tmp_path, "0 1 4\n1\n"), PDFS)
    whole = (tmp_path / "a.fst").read_bytes()
    for size in range(len(whole)):
        (tmp_path / "a.fst").write_bytes(whole[:size])
        with pytest.raises(EspressoError, match="cut short"):
            read_fst(str(tmp_path / "a.fst"))
