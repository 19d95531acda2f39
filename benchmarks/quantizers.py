#!/usr/bin/env python3
"""Our quantizers beside scikit-learn, faiss and multi_quantization, on the same frames and cores.

Each is fitted once to all of FEATURES/train and measured on FEATURES/test. Encoding times are the median of several
rounds. Run `local/install.sh benchmark` first. docs/benchmarks.md has the figures.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import multi_quantization
import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from torch import Tensor
from torch.nn import functional

from espresso_ext import cli
from espresso_ext.compute.threads import parallel_map
from espresso_ext.quantizers.export import export_multi_quantization
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.mvq import Mvq
from espresso_ext.quantizers.repcodec.network import forward
from espresso_ext.quantizers.repcodec.quantizer import RepCodec
from espresso_ext.quantizers.repcodec.shape import Conv, Shape
from espresso_ext.quantizers.sampling import sample_frames
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.launcher import available_cores
from espresso_ext.stores.base import Store
from espresso_ext.stores.opening import open_features

CPU = torch.device("cpu")
_TIMED_STEPS, _STEPS_A_PHASE = 10, 10_000
_SLOW_FRAMES = 1500
"""multi_quantization encodes only this many test frames, evenly spread."""


def timed(function: Callable[[], Any], rounds: int = 1) -> tuple[Any, float]:
    times = []
    for _ in range(rounds):
        time.sleep(0.3)  # Lets the last system's threads stop spinning.
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def report(
    name: str, training: float | None, x: np.ndarray, encode: Callable, decode: Callable | None, rounds: int = 5
) -> None:
    codes, seconds = timed(encode, rounds)
    error = f"{np.square(x - decode(codes)).sum() / np.square(x - x.mean(0)).sum():.4f}" if decode else ""
    print(
        f"| {name} | {error} | {'' if training is None else f'{training:.1f}'} | {len(x) / seconds:.0f} |", flush=True
    )


def kmeans(train: np.ndarray, test: np.ndarray) -> None:
    ours, seconds = timed(lambda: KMeans.fit(train.copy(), 1, 500, 0, "cpu"))
    report("k-means 500: ours", seconds, test, lambda: ours.encode(test), ours.decode, 9)
    peer: Any = faiss.Kmeans(train.shape[1], 500)
    _, seconds = timed(lambda: peer.train(train))
    report("k-means 500: faiss", seconds, test, lambda: peer.assign(test)[1], lambda codes: peer.centroids[codes], 9)
    hubert = {"max_iter": 100, "batch_size": 10_000, "tol": 0, "max_no_improvement": 100, "reassignment_ratio": 0}
    model = MiniBatchKMeans(500, n_init=20, compute_labels=False, random_state=0, **hubert)
    _, seconds = timed(lambda: model.fit(train))
    centres = model.cluster_centers_
    report("k-means 500: scikit-learn", seconds, test, lambda: model.predict(test), lambda codes: centres[codes], 9)


def mvq(books: int, train: np.ndarray, test: np.ndarray) -> None:
    name, dim = f"MVQ {books} bytes:", train.shape[1]
    ours, seconds = timed(lambda: Mvq.fit(train.copy(), books, 256, 0, "cpu"))
    for ours.beam in (1, 64, Mvq.beam):
        report(f"{name} ours, beam {ours.beam}", seconds, test, lambda: ours.encode(test), ours.decode)

    residual: Any = faiss.ResidualQuantizer(dim, books, 8)
    residual.max_beam_size = 5
    _, seconds = timed(lambda: residual.train(train))
    residual.use_beam_LUT = 1
    residual.compute_codebook_tables()
    report(f"{name} faiss residual, beam 5", seconds, test, lambda: residual.compute_codes(test), residual.decode)

    theirs, few = multi_quantization.Quantizer(dim, 256, books), test[:: max(1, len(test) // _SLOW_FRAMES)].copy()
    with tempfile.TemporaryDirectory() as folder:
        theirs.load_state_dict(torch.load(export_multi_quantization(ours, Path(folder, "q.pt"))))
    encode = torch.no_grad()(
        lambda: torch.cat([theirs.encode(part) for part in torch.from_numpy(few).split(128)]).numpy()
    )
    report(f"{name} ours, on {len(few)} frames", None, few, lambda: ours.encode(few), ours.decode)
    report(
        f"{name} multi_quantization with our file, on those", icefall_seconds(train, books), few, encode, ours.decode, 1
    )


def icefall_seconds(train: np.ndarray, books: int) -> float:
    """Its training time, extrapolated from the median step of each phase. The median leaves out its diagnostics."""
    trainer = multi_quantization.QuantizerTrainer(train.shape[1], books, CPU, _TIMED_STEPS, _TIMED_STEPS)
    times = []
    for batch in torch.from_numpy(train).split(512)[: 2 * _TIMED_STEPS + 1]:
        times.append(timed(partial(trainer.step, batch))[1])
    return _STEPS_A_PHASE * (statistics.median(times[1:_TIMED_STEPS]) + statistics.median(times[-_TIMED_STEPS:]))


def eager_loop(model: RepCodec) -> Callable[[np.ndarray], np.ndarray]:
    """The same encoder as plain torch convolutions, for one utterance."""
    weights = {name: torch.tensor(array) for name, array in model.arrays.items()}
    codebook = weights["codebooks"][0]
    norms, layers = codebook.square().sum(1), model.shape.encoder()

    def conv(layer: Conv, x: Tensor) -> Tensor:
        weight, bias = weights[f"{layer.name}.weight"], weights.get(f"{layer.name}.bias")
        return functional.conv1d(x, weight, bias, layer.stride, layer.padding, layer.dilation)

    @torch.inference_mode()
    def encode(frames: np.ndarray) -> np.ndarray:
        x = (torch.from_numpy(frames) - weights["mean"]) / weights["scale"]
        return (norms - 2 * forward(layers, conv, x.T[None])[0].T @ codebook.T).argmin(1)[:, None].numpy()

    return encode


def repcodec(train: Store, utterances: list[np.ndarray]) -> None:
    def compare(name: str, model: RepCodec, seconds: float | None) -> None:
        test, loop = np.concatenate(utterances), eager_loop(model)
        decode = (lambda codes: np.concatenate(list(map(model.decode, codes)))) if seconds else None
        report(f"{name}: ours", seconds, test, lambda: list(parallel_map(model.encode, utterances, CPU)), decode)
        report(f"{name}: eager loop", None, test, lambda: list(map(loop, utterances)), decode)

    with tempfile.TemporaryDirectory() as folder:
        model, seconds = timed(
            lambda: RepCodec.train(train, QuantizerSettings("repcodec", 1, 500), "cpu", Path(folder))[0]
        )
    compare("RepCodec 500", model, seconds)
    shape = Shape.of_width(train.width, train.width)
    sizes = shape.weights() | {"codebooks": (1, shape.codebook_size, train.width), "mean": (1,)}
    random = {name: 0.02 * torch.randn(size) for name, size in sizes.items()} | {"scale": torch.ones(1)}
    compare("RepCodec at its published size, random weights", RepCodec.of(shape, random, "cpu"), None)


def main() -> None:
    parser = cli.Parser(__doc__)
    names = ["kmeans", "mvq4", "mvq8", "repcodec"]
    parser.add_argument("--only", choices=names, action="append", help="may be repeated")
    parser.add_argument("features", type=Path, help="a recipe's feats folder, from --precision fp32")
    args = parser.parse_args()
    store, utterances = open_features(args.features / "train"), open_features(args.features / "test")
    train, test = sample_frames(store, sum(store.lengths().values()), 0), [utterances.read(key) for key in utterances]
    torch.set_num_threads(available_cores())
    faiss.omp_set_num_threads(available_cores())
    print(f"{len(train)} training and {sum(map(len, test))} test frames, {available_cores()} cores")
    print("| system | test error | training, s | frames a second |\n|---|---|---|---|")
    runs = [partial(each, train, np.concatenate(test)) for each in (kmeans, partial(mvq, 4), partial(mvq, 8))]
    for name, run in zip(names, [*runs, partial(repcodec, store, test)], strict=True):
        if name in (args.only or names):
            run()


if __name__ == "__main__":
    cli.run(main)
