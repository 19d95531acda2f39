#!/usr/bin/env python3
"""How fast the quantizers train and encode on a GPU, on synthetic frames. benchmarks/gpu.py includes these figures."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from espresso_ext import cli
from espresso_ext.compute.device import choose_device
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.fitting import fit_quantizer
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.quantizers.mvq import Mvq
from espresso_ext.quantizers.train import relative_error

Answer = TypeVar("Answer")
FRAMES_A_SECOND = 50


@dataclass(frozen=True)
class Sizes:
    frames: int = 1_000_000
    dim: int = 768
    kmeans_codes: int = 2000
    mvq_books: int = 8
    mvq_codes: int = 256
    compared_frames: int = 30_000
    """The processor is too slow for all the frames, so the errors are compared after training on this many."""
    batch_frames: int = 30_000
    repcodec_steps: int = 300


TINY = Sizes(3000, 16, 20, 2, 8, 1500, 600, 3)


def synthetic_frames(count: int, dim: int, device: torch.device) -> np.ndarray:
    """Overlapping clusters whose variance falls off from one principal axis to the next, as an encoder's does."""
    random = torch.Generator(device).manual_seed(0)
    normal = partial(torch.randn, generator=random, device=device)
    centres, mixing = normal(4 * dim, dim), normal(dim, dim) / torch.arange(1, dim + 1, device=device)[:, None].sqrt()
    picks = torch.randint(len(centres), (count,), generator=random, device=device)
    return ((centres[picks] + 0.7 * normal(count, dim)) @ mixing).cpu().numpy()


def timed(function: Callable[[], Answer], device: torch.device) -> tuple[Answer, float]:
    """The function's result, and the seconds until the device has finished it."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    return function(), now() - start


def held_out_error(quantizer: Quantizer, frames: np.ndarray) -> float:
    return relative_error([(frames, quantizer.decode(quantizer.encode(frames)))])


def encoding_speed(quantizer: Quantizer, frames: np.ndarray) -> str:
    """Of a packed batch of 3 s utterances that is already on the device: the median of five runs after a warm-up."""
    batch = torch.from_numpy(frames).to(quantizer.device)
    lengths = [len(each) for each in batch.split(3 * FRAMES_A_SECOND)]
    seconds = [timed(lambda: quantizer.encode_packed(batch, lengths), quantizer.device)[1] for _ in range(6)]
    rate = len(frames) / float(np.median(seconds[1:]))
    return f"encodes {rate:,.0f} frames a second, {rate / FRAMES_A_SECOND:,.0f} times real time"


def measure(device: str, tiny: bool) -> Iterator[str]:
    """The lines to print. `tiny` shrinks every size, to check the code in seconds on a processor."""
    sizes, where = TINY if tiny else Sizes(), choose_device(device)
    frames = synthetic_frames(sizes.batch_frames + sizes.frames, sizes.dim, where)
    held_out, train = np.split(frames, [sizes.batch_frames])
    few = train[: sizes.compared_frames]
    jobs: list[tuple[type[KMeans | Mvq], int, int, int]] = [
        (KMeans, 1, sizes.kmeans_codes, 10),
        (Mvq, sizes.mvq_books, sizes.mvq_codes, 60),
    ]
    for kind, books, size, target in jobs:
        name = f"{kind.kind} {books} x {size}"
        # These small runs also warm the device up.
        here, on_cpu = (held_out_error(kind.fit(few.copy(), books, size, 0, at), held_out) for at in (device, "cpu"))
        quantizer, seconds = timed(partial(kind.fit, train.copy(), books, size, 0, device), where)
        yield (
            f"{name}: trains on {len(train):,} frames of dimension {sizes.dim} in {seconds:.1f} s "
            f"(target on an H100: {target} s), to a held-out error of {held_out_error(quantizer, held_out):.4f}"
        )
        yield f"{name}: from {len(few):,} frames, the error is {here:.4f} (target: the processor's {on_cpu:.4f})"
        yield f"{name}: {encoding_speed(quantizer, held_out)}"

    def train_repcodec(steps: int) -> tuple[Quantizer, float]:
        options = {"codebook_size": sizes.mvq_codes, "width": sizes.dim, "steps": steps}
        return timed(partial(fit_quantizer, few, "repcodec", device=device, **options), where)

    _, (_, set_up), (quantizer, seconds) = map(train_repcodec, (1, 1, 1 + sizes.repcodec_steps))
    name = f"repcodec of width {sizes.dim}"
    yield f"{name}: trains in {1000 * (seconds - set_up) / sizes.repcodec_steps:.1f} ms a step (no target)"
    yield f"{name}: {encoding_speed(quantizer, held_out)}"


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_device()
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to check the code on a processor")
    args = parser.parse_args()
    for line in measure(args.device, args.tiny):
        print(line, flush=True)


if __name__ == "__main__":
    cli.run(main)
