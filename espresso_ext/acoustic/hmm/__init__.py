"""The forward-backward algorithm over LF-MMI's graphs, on a processor or a GPU.

We have our own, in float64, because PyChain is on no package registry and k2's wheels are tied to one torch version.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from espresso_ext.acoustic.hmm import host
from espresso_ext.acoustic.hmm.graphs import Hmm
from espresso_ext.compute import triton_check


def forward_backward(
    denominator: Hmm, numerators: list[Hmm], likelihoods: Tensor, lengths: list[int]
) -> tuple[Tensor, Tensor]:
    """The log of the sum over all paths, [2, B], and each pdf's posterior at each frame, [2, B, T, pdfs].

    `likelihoods` is float64 [2, B, T, pdfs]. Index 0 goes with the denominator, and index 1 with each utterance's
    numerator. If a graph has no path, its total is minus infinity and its posteriors mean nothing.
    """
    if likelihoods.is_cuda and gpu_kernels_work(likelihoods.device):
        from espresso_ext.acoustic.hmm import gpu

        return gpu.forward_backward(denominator, numerators, likelihoods, lengths)
    return host.forward_backward(denominator, numerators, likelihoods, lengths)


@cache
def gpu_kernels_work(device: torch.device) -> bool:
    """Whether Triton can build our kernels for this GPU, and they give the processor's results on a small example."""
    random, (states, arcs, pdfs), lengths = np.random.default_rng(0), (300, 5000, 20), [30, 17]
    start = np.full(states, 1 / states)
    columns = random.integers([states, states, pdfs], size=(arcs, 3), dtype=np.int32)
    graph = Hmm(columns, random.random(arcs), start, np.ones(states), 0.1 * start)
    example = graph, [graph, graph], torch.tensor(random.random((2, 2, 30, pdfs)), device=device), lengths

    def check() -> None:
        from espresso_ext.acoustic.hmm import gpu

        for max_unsliced_arcs in (0, arcs):
            found = gpu.forward_backward(*example, max_unsliced_arcs)
            torch.testing.assert_close(found, host.forward_backward(*example))

    return triton_check.passes(check, otherwise="LF-MMI's forward-backward runs on the processor")
