#!/usr/bin/env python3
"""Our encoder beside the usual transformers loop and ONNX Runtime, on the same audio and cores.

Each system reads the audio and computes the features; loading a model is not timed. The systems take turns, and
the median of each one's rounds is reported. ONNX Runtime is left out for w2v-BERT.
Run `local/install.sh benchmark` first. docs/benchmarks.md has the figures.
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers_peer import W2V_BERT, CutModel, System, loop, one_at_a_time, operations

from espresso_ext import cli
from espresso_ext.compute import kernels
from espresso_ext.compute.backends import matrix_rate
from espresso_ext.compute.native_ops import NativeOps
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import load_encoder, mean_cosine
from espresso_ext.encoders.running import encode_all
from espresso_ext.runtime.launcher import available_cores

CPU = torch.device("cpu")


def onnx_systems(checkpoint: Checkpoint, layer: int) -> dict[tuple[str, str], System]:
    import onnxruntime.quantization

    def system(file: Path) -> System:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = available_cores()
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return one_at_a_time(checkpoint, lambda wave: session.run(None, {"wave": wave})[0])

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exact, small = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        model, axes = CutModel(checkpoint, layer).eval(), {"wave": {1: "samples"}}
        torch.onnx.export(model, (torch.randn(1, 16000),), exact, input_names=["wave"], dynamic_axes=axes, dynamo=False)
        # Its integer convolutions are slower than its float ones, so they stay float.
        onnxruntime.quantization.quantize_dynamic(exact, small, op_types_to_quantize=["MatMul"], per_channel=True)
        return {("ONNX Runtime", "fp32"): system(exact), ("ONNX Runtime", "int8"): system(small)}


def processor_rate(precision: str) -> float:
    """The best rate of one large product on one core, in torch or in our kernels, times the number of cores."""
    candidates = [TorchOps(precision, CPU), *([NativeOps(precision)] if NativeOps.supports(precision) else [])]
    return available_cores() * max(matrix_rate(ops, rows=960, size=1536, repeats=8) for ops in candidates)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--encoder", default="facebook/wav2vec2-base-960h", help="a hub name or a folder")
    parser.add_argument("--layer", type=int, default=9, help="the transformer block, counted from 1")
    parser.add_argument("--rounds", type=cli.positive, default=3, help="timed passes over the audio")
    parser.add_argument("data_dir", type=Path, help="such as egs/an4/data/test")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    checkpoint, audio = Checkpoint.open(args.encoder), DataDir(args.data_dir).audio

    rates = {precision: processor_rate(precision) for precision in ("fp32", "bf16", "int8")}
    systems = {("loop", "fp32"): loop(checkpoint, args.layer, torch.float32, CPU)}
    precisions = ["fp32", "bf16", "int8"]
    if rates["bf16"] < rates["fp32"]:
        precisions.remove("bf16")
    else:
        systems["loop", "bf16"] = loop(checkpoint, args.layer, torch.bfloat16, CPU)
    if checkpoint.config["model_type"] != W2V_BERT:
        systems |= onnx_systems(checkpoint, args.layer)
    for precision in precisions:
        encoder = load_encoder(checkpoint, args.layer, precision, CPU)
        systems[f"ours ({encoder.ops.name})", precision] = partial(encode_all, encoder)

    def read() -> Iterable[np.ndarray]:
        return (each.read(checkpoint.sample_rate) for each in audio.values())

    lengths = [len(wave) for wave in read()]
    times: dict[tuple[str, str], list[float]] = {key: [] for key in systems}
    features = {}
    for system in systems.values():
        list(system(wave[: checkpoint.sample_rate] for wave, _ in zip(read(), range(4), strict=False)))
    for _ in range(args.rounds):
        for key, system in systems.items():
            start = time.perf_counter()
            arrays = list(system(read()))
            times[key].append(time.perf_counter() - start)
            features[key] = np.concatenate(arrays)

    seconds = sum(lengths) / checkpoint.sample_rate
    work = sum(operations(checkpoint.config, args.layer, length) for length in lengths)
    expected, baseline = features["loop", "fp32"], statistics.median(times["loop", "fp32"])
    print(f"{len(lengths)} utterances, {seconds:.0f} s, {work / seconds / 1e9:.1f} GFLOP a second of audio")
    print(f"{available_cores()} cores, {torch.backends.cpu.get_cpu_capability()}, kernels for {kernels.target_cpu()}")
    print("Matrix products, in GFLOP/s:", ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items()))
    print("| system | precision | times real time | times the loop | by round | relative error | cosine | share |")
    print("|---" * 8 + "|")
    for key in sorted(systems, key=lambda key: precisions.index(key[1])):
        spent = statistics.median(times[key])
        by_round = [theirs / own for theirs, own in zip(times["loop", "fp32"], times[key], strict=True)]
        error = np.linalg.norm(features[key] - expected) / np.linalg.norm(expected)
        print(
            f"| {key[0]} | {key[1]} | {seconds / spent:.1f} | {baseline / spent:.2f} "
            f"| {min(by_round):.2f} to {max(by_round):.2f} | {error:.1e} | {mean_cosine(features[key], expected):.5f} "
            f"| {work / spent / rates[key[1]]:.0%} |"
        )


if __name__ == "__main__":
    cli.run(main)
