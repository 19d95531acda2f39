#!/usr/bin/env python3
"""LF-MMI training beside cross-entropy training, and dumping posteriors, on random data of the recipes' sizes.

An epoch here is a plain loop over the recipes' TDNN, loss and Adam. fairseq's own work for each batch is left out. It
is the same for both objectives, so the ratio under fairseq is closer to 1. benchmarks/gpu.py prints these lines too.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espresso_ext import cli
from espresso_ext.acoustic.ensemble import Ensemble
from espresso_ext.acoustic.hmm import gpu_kernels_work
from espresso_ext.acoustic.hmm.graphs import Hmm
from espresso_ext.acoustic.lfmmi import MmiLoss, Numerator
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.networks import Ends, Network, build_network
from espresso_ext.acoustic.networks.base import real_frames
from espresso_ext.acoustic.objectives import CrossEntropy
from espresso_ext.acoustic.objectives.base import NoOptions
from espresso_ext.compute.device import choose_device
from espresso_ext.stores.spec import NO_TARGET, FrameSpec

TARGET_RATIO = 2
CODEBOOK_SIZE, FRAME_SHIFT, FRAMES_PER_PHONE = 500, 0.02, 4


class Size(NamedTuple):
    name: str
    width: int
    layers: int
    gmm_pdfs: int
    chain_pdfs: int
    states: int
    arcs: int
    """`states` and `arcs` are those of the denominator."""
    frames: int
    """The longest utterance."""
    batch_size: int
    batches: int


SIZES = [
    Size("AN4's size", 192, 3, 300, 200, 500, 4000, 140, 7, 120),
    Size("a 100-hour size", 768, 6, 3500, 3000, 4000, 60_000, 700, 14, 8),
]
TINY_SIZES = [Size("a tiny size", 16, 2, 12, 8, 20, 80, 24, 3, 2)]


def tdnn(size: Size, num_pdfs: int, ratio: int) -> Network:
    settings = {"hidden_sizes": size.width, "kernel_sizes": [5] + [3] * (size.layers - 1), "mask_prob": 0.3}
    settings |= {"dilations": [min(layer + 1, 3) for layer in range(size.layers)], "dropout_out": 0.15}
    return build_network("speech_tdnn", settings, Ends(1, num_pdfs, CODEBOOK_SIZE, ratio))


def random_denominator(size: Size, random: np.random.Generator) -> Hmm:
    arcs = random.integers([size.states, size.states, size.chain_pdfs], size=(size.arcs, 3), dtype=np.int32)
    start = np.full(size.states, 1 / size.states)
    return Hmm(arcs[arcs[:, 0].argsort()], random.random(size.arcs), start, np.ones(size.states), 0.1 * start)


def random_numerator(frames: int, num_pdfs: int, random: np.random.Generator) -> Numerator:
    """A chain of phones with self-loops, and an alignment that gives them equal lengths."""
    phones = frames // FRAMES_PER_PHONE
    pdfs, states = random.integers(num_pdfs, size=phones), np.arange(phones + 1)
    arcs = np.concatenate([np.column_stack([sources, states[1:], pdfs]) for sources in (states[:-1], states[1:])])
    start, final = (states == 0).astype(float), (states == phones).astype(float)
    graph = Hmm(arcs.astype(np.int32), np.full(len(arcs), 0.5), start, final, 0 * start)
    return Numerator(graph, pdfs[np.arange(frames) * phones // frames])


def median_seconds(function: Callable[[], object]) -> float:
    """The first call warms up. Every function here ends by reading a result from the device."""
    spent = []
    for _ in range(4):
        start = time.perf_counter()
        function()
        spent.append(time.perf_counter() - start)
    return statistics.median(spent[1:])


def epoch_seconds(network: Network, loss: Callable[..., Tensor], batches: list[tuple], device: torch.device) -> float:
    optimizer = torch.optim.AdamW(network.to(device).parameters(), 1e-4)

    def epoch() -> None:
        for tokens, lengths, targets in batches:
            tokens, lengths = tokens.to(device), lengths.to(device)
            total = loss(network(tokens, lengths), network.output_lengths(lengths), targets)
            optimizer.zero_grad()
            total.backward()
            optimizer.step()
            total.item()

    return median_seconds(epoch)


def training_line(size: Size, device: torch.device) -> str:
    random, labelled, graphed = np.random.default_rng(0), [], []
    for _ in range(size.batches):
        tokens = torch.randint(CODEBOOK_SIZE, (size.batch_size, size.frames, 1))
        lengths = torch.randint(9 * size.frames // 10, size.frames + 1, (size.batch_size,))
        labels = torch.randint(size.gmm_pdfs, (size.batch_size, 2 * size.frames))
        labelled.append((tokens, lengths, labels.where(real_frames(2 * lengths, labels)[..., 0], NO_TARGET)))
        graphed.append((tokens, lengths, [random_numerator(n, size.chain_pdfs, random) for n in lengths.tolist()]))
    objective = CrossEntropy(NoOptions(), size.gmm_pdfs, Path())
    mmi = MmiLoss(random_denominator(size, random), frame_weight=1.0, l2=5e-5)

    def frame_loss(outputs: Tensor, lengths: Tensor, labels: Tensor) -> Tensor:
        return objective.loss(outputs, lengths, labels.to(device)).total

    plain = epoch_seconds(tdnn(size, size.gmm_pdfs, 2), frame_loss, labelled, device)
    chain = epoch_seconds(tdnn(size, size.chain_pdfs, 0), lambda *batch: mmi(*batch).total, graphed, device)
    return (
        f"LF-MMI at {size.name} ({size.arcs:,} arcs, {size.batches} batches): {chain:.2f} s, against {plain:.2f} s for "
        f"cross-entropy: {chain / plain:.2f} times (target: at most {TARGET_RATIO})"
    )


def posteriors_line(size: Size, device: torch.device) -> str:
    model = AcousticModel(tdnn(size, size.gmm_pdfs, 2).eval(), None, FrameSpec.foreign(1, FRAME_SHIFT))
    ensemble, random = Ensemble([Path()], [model], True, None), np.random.default_rng(0)
    lengths = random.integers(size.frames // 2, size.frames + 1, size.batch_size * size.batches)
    utterances = [(str(i), random.integers(CODEBOOK_SIZE, size=(count, 1))) for i, count in enumerate(lengths)]
    seconds = median_seconds(lambda: sum(1 for _ in ensemble.scores(utterances, device)))
    return f"posteriors at {size.name}, in fp32: {lengths.sum() * FRAME_SHIFT / seconds:,.0f} times real time"


def measure(device: str, tiny: bool) -> Iterator[str]:
    chosen = choose_device(device)
    torch.manual_seed(0)
    in_triton = chosen.type == "cuda" and gpu_kernels_work(chosen)
    yield f"LF-MMI's forward-backward runs {'in Triton, on the GPU' if in_triton else 'on the processor'}"
    for size in TINY_SIZES if tiny else SIZES:
        yield training_line(size, chosen)
        yield posteriors_line(size, chosen)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to check that the benchmark runs")
    parser.add_device()
    args = parser.parse_args()
    for line in measure(args.device, args.tiny):
        print(line, flush=True)


if __name__ == "__main__":
    cli.run(main)
