#!/usr/bin/env python3
"""Dumping posteriors beside an eager fp32 loop over the same model, and where the time of stage 7 goes.

Each system reads the store and writes the matrices to /dev/null; loading is not timed. The systems take turns, and each
one's median round counts. docs/benchmarks.md has the figures.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from espresso_ext import cli
from espresso_ext.acoustic.arguments import model_files
from espresso_ext.acoustic.ensemble import Ensemble, Named
from espresso_ext.acoustic.model import as_input
from espresso_ext.acoustic.objectives import Objective
from espresso_ext.acoustic.posteriors import open_ensemble
from espresso_ext.compute.backends import has_bf16
from espresso_ext.kaldi.decode import DecoderOptions, latgen_pipe
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.kaldi.programs import quote
from espresso_ext.runtime.launcher import available_cores

STEPS = Path(__file__).absolute().parent.parent / "steps"


def eager_loop(ensemble: Ensemble, utterances: Iterator[Named]) -> Iterator[Named]:
    [model] = ensemble.models
    log_prior = 0 if ensemble.prior is None else torch.tensor(np.log(ensemble.prior)).float()
    for key, frames in utterances:
        with torch.inference_mode():
            logits = model.network(as_input(frames, model.cmvn)[None], torch.tensor([len(frames)]))[0]
            scores = (logits.log_softmax(1) if ensemble.log_softmax else logits) - log_prior
        yield key, scores.numpy()


def seconds(function: Callable[[], object]) -> float:
    time.sleep(0.3)  # Lets the last system's threads stop spinning.
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def stage_7(graph: Graph, model: Path, inputs: Path, objective: type[Objective], dumping: float) -> None:
    """Time each program of the decoding pipe alone, through files, and then decode.py itself."""
    latgen = latgen_pipe(
        DecoderOptions(objective.acoustic_scale, 15, objective.lattice_beam, 7000),
        objective.lattice_scale,
        graph.model,
        graph.fst,
        "words",
    )
    dump = f"{sys.executable} {quote(STEPS / 'dump_posteriors.py')} {quote(model)} {quote(inputs)}"
    step = f"{sys.executable} {quote(STEPS / 'decode.py')} --nj {available_cores()} {quote(graph.path)}"
    parts = {
        "dump_posteriors.py, to a file": f"{dump} ark:a.ark",
        "copy-matrix": "copy-matrix ark:a.ark ark:/dev/null",
        "latgen-faster-mapped, one job": f"({latgen}) <a.ark >lattices",
        "gzip": "gzip -n lattices",
        f"decode.py with {available_cores()} jobs, all in one pipe": f"{step} {quote(model)} {quote(inputs)} out",
    }
    print(f"\n| stage 7 | seconds |\n|---|---|\n| the network alone | {dumping:.1f} |")
    with tempfile.TemporaryDirectory() as folder:
        for name, command in parts.items():
            run = partial(subprocess.run, ["bash", "-c", command], cwd=folder, check=True, capture_output=True)
            print(f"| {name} | {seconds(run):.1f} |")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--rounds", type=cli.positive, default=5, help="timed passes over the store")
    parser.add_argument("--graph", type=Path, help="also time the decoder, with this graph dir")
    parser.add_argument("model", type=model_files, help="final.pt, or its folder")
    parser.add_argument("inputs", type=Path, help="a store of tokens or features")
    args = parser.parse_args()
    (ensemble, inputs), cpu = open_ensemble(args.model, args.inputs), torch.device("cpu")
    lengths = {key: frames for key, frames in inputs.lengths().items() if frames}
    systems: dict[str, Callable[..., Iterator[Named]]] = {"eager loop, fp32": partial(eager_loop, ensemble)}
    for precision in ["fp32", *["bf16"] * has_bf16(cpu), "int8"]:
        systems[f"ours, {precision}"] = partial(ensemble.scores, device=cpu, precision=precision)

    def dump(system: Callable[..., Iterator[Named]]) -> None:
        write_matrices("ark:/dev/null", system((key, inputs.read(key)) for key in lengths))

    times = np.array([[seconds(partial(dump, system)) for system in systems.values()] for _ in range(args.rounds)])
    few = [(key, inputs.read(key)) for key in list(lengths)[:20]]
    outputs = [np.concatenate([matrix for _, matrix in system(iter(few))]) for system in systems.values()]
    print(f"{len(lengths)} utterances, {sum(lengths.values())} frames, {available_cores()} cores")
    print("| system | frames a second | times the loop | range over rounds | largest difference |\n" + "|---" * 5 + "|")
    for name, own, output in zip(systems, times.T, outputs, strict=True):
        spent, ratios = statistics.median(own), times[:, 0] / own
        print(
            f"| {name} | {sum(lengths.values()) / spent:.0f} | {statistics.median(times[:, 0]) / spent:.2f} "
            f"| {ratios.min():.2f} to {ratios.max():.2f} | {abs(output - outputs[0]).max():.1e} |"
        )
    if args.graph:
        stage_7(
            Graph(args.graph), args.model[0], args.inputs, ensemble.models[0].objective, statistics.median(times[:, 1])
        )


if __name__ == "__main__":
    cli.run(main)
