#!/usr/bin/env python3
"""Compare the data module's speed with lhotse's plain loader, or measure its memory on large lazy manifests.

Speed counts the seconds of speech, not those of gaps or padding. The two loaders take turns, and the median round of
each is reported. docs/benchmarks.md has the figures.
"""

import gzip
import json
import random
import resource
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from lhotse import CutSet, Fbank, NumpyHdf5Writer
from lhotse import dataset as theirs
from torch.utils.data import DataLoader

from espresso_ext import DataModule, cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.manifests import data_cuts
from espresso_ext.runtime.launcher import available_cores

BATCH_SECONDS = 200
PLAIN = {"max_duration": BATCH_SECONDS, "enable_musan": False, "enable_spec_aug": False, "num_workers_inner": 0}


def lhotse_loader(cuts: CutSet, on_the_fly: bool, arrangement: str, noise: CutSet | None) -> DataLoader:
    transforms: list[Any] = [theirs.CutConcatenate()] * (arrangement == "concatenated")
    transforms += [theirs.CutMix(noise)] if noise else []
    strategy = theirs.OnTheFlyFeatures(Fbank()) if on_the_fly else theirs.PrecomputedFeatures()
    data = theirs.K2SpeechRecognitionDataset(True, transforms, input_strategy=strategy)
    kind = theirs.DynamicBucketingSampler if arrangement == "bucketed" else theirs.SimpleCutSampler
    sampler = kind(
        cuts, max_duration=BATCH_SECONDS, shuffle=True, **{"num_buckets": 30} if arrangement == "bucketed" else {}
    )
    return DataLoader(data, sampler=sampler, batch_size=None, num_workers=available_cores())


def our_loader(cuts: CutSet, on_the_fly: bool, arrangement: str, noise: CutSet | None) -> DataLoader:
    options = {"bucketing_sampler": arrangement == "bucketed", "concatenate_cuts": arrangement == "concatenated"}
    data = DataModule(None, on_the_fly_feats=on_the_fly, num_workers=available_cores(), **PLAIN, **options)
    return data.train_dataloaders(cuts, noise=noise)


def epoch(loader: Iterable[dict[str, Any]]) -> tuple[float, float]:
    """The seconds of speech loaded each second in one epoch, and the share of the frames that are not speech."""
    start, speech, frames = time.perf_counter(), 0, 0
    for batch in loader:
        speech, frames = (
            speech + int(batch["supervisions"]["num_frames"].sum()),
            frames + batch["inputs"][..., 0].numel(),
        )
    return speech / 100 / (time.perf_counter() - start), 1 - speech / frames


def compare(cuts: CutSet, rounds: int) -> None:
    print(
        "| features | batches | audio s a second: ours | lhotse | ratio | padding: ours | lhotse |\n" + "|---" * 7 + "|"
    )
    noise = CutSet.from_cuts(cut.drop_supervisions() for cut in cuts.subset(first=200))
    for on_the_fly in (False, True):
        for arrangement, mixed in [("plain", None), ("bucketed", None), ("concatenated", noise)]:
            loaders = [make(cuts, on_the_fly, arrangement, mixed) for make in (our_loader, lhotse_loader)]
            runs = zip(*([epoch(loader) for loader in loaders] for _ in range(rounds)), strict=True)
            (ours, our_padding), (peer, padding) = (map(statistics.median, zip(*each, strict=True)) for each in runs)
            name = f"{'on the fly' if on_the_fly else 'stored'} | {arrangement}{', with noise' * bool(mixed)}"
            print(
                f"| {name} | {ours:.0f} | {peer:.0f} | {ours / peer:.2f} | {our_padding:.0%} | {padding:.0%} |",
                flush=True,
            )


def write_many(folder: Path, cuts: CutSet, count: int) -> None:
    """Write a manifest of `count` cuts, by repeating these under new ids."""
    records, rng = [cut.to_dict() for cut in cuts], random.Random(0)
    with gzip.open(folder / "cuts_train.jsonl.gz", "wt", compresslevel=1) as file:
        file.writelines(json.dumps(rng.choice(records) | {"id": str(i)}) + "\n" for i in range(count))


def iterate(folder: Path) -> tuple[float, float, int, float]:
    """The seconds to the first and the last batch, the number of cuts, and the peak MB. Run it in a new process."""
    start, first, count = time.perf_counter(), 0.0, 0
    data = DataModule(None, feature_dir=folder, bucketing_sampler=True, concatenate_cuts=False, num_workers=0, **PLAIN)
    for batch in data.train_dataloaders():
        first, count = first or time.perf_counter() - start, count + len(batch["supervisions"]["text"])
    return first, time.perf_counter() - start, count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--rounds", type=cli.positive, default=3, help="timed epochs of each loader")
    parser.add_argument("--copies", type=cli.positive, default=4, help="copies of the data dir in each epoch")
    parser.add_argument("--lazy", type=cli.positive, nargs="+", help="instead, iterate manifests of these sizes")
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="lhotse")
    data = DataDir(args.data_dir)
    with tempfile.TemporaryDirectory() as name:
        with NumpyHdf5Writer(f"{name}/feats") as writer:
            own = (cut.resample(16000) for cut in data_cuts(data, data.audio))
            cuts = CutSet.from_cuts(cut.compute_and_store_features(Fbank(), writer) for cut in own)
        if not args.lazy:
            compare(cuts.repeat(args.copies).to_eager(), args.rounds)
            return
        print("| cuts | first batch, s | all batches, s | peak memory, MB |\n|---|---|---|---|")
        for size in args.lazy:
            write_many(Path(name), cuts, size)
            with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
                print(
                    "| {2} | {0:.1f} | {1:.0f} | {3:.0f} |".format(*pool.submit(iterate, Path(name)).result()),
                    flush=True,
                )


if __name__ == "__main__":
    cli.run(main)
