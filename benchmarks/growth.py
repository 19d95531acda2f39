#!/usr/bin/env python3
"""Each step's time and memory on a corpus and on ten copies of it, and two cases of sheer size.

Time is that of the processors, and memory is the peak of the private memory of all of a step's processes, so other
work on the machine has little effect. Needs Linux. docs/benchmarks.md has the figures.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from espresso_ext import cli, open_store
from espresso_ext.data.datadir import read_tables, write_tables
from espresso_ext.runtime.home import ROOT
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.spec import FrameSpec

STEPS = """utils/import_data.py given/train data/train
utils/import_data.py given/test data/test
utils/import_data.py given/dev data/dev
utils/perturb_speed.py --speeds 0.9 data/test perturbed
steps/make_mfcc.py data/train mfcc
steps/train_gmm.py --iterations 2 --gaussians 200 data/train mfcc {recipe}/data/lang mono
steps/align.py data/train mfcc {recipe}/data/lang {recipe}/exp/gmm/tri ali
steps/make_mfcc.py data/dev mfcc-dev
steps/align.py data/dev mfcc-dev {recipe}/data/lang {recipe}/exp/gmm/tri ali-dev
steps/dump_features.py {encoder} data/train feats/train
steps/dump_features.py {encoder} data/test feats/test
steps/train_quantizer.py --codebook-size 100 feats/train quantizer
steps/tokenize_features.py quantizer feats/train tokens/train
steps/tokenize_audio.py quantizer data/test tokens/test
steps/tokenize_audio.py quantizer data/dev tokens/dev
steps/measure_tokens.py --data-dir data/train --alignments ali --gmm {recipe}/exp/gmm/tri tokens/train measures
steps/train_am.py --epochs 1 tokens/train ali tokens/dev ali-dev model
steps/decode.py --beam 10 {recipe}/exp/gmm/graph model tokens/test decode
steps/decode.py --beam 10 {recipe}/exp/gmm/graph model tokens/dev decode-dev
steps/score.py data/dev decode-dev data/test decode score"""


def cost(command: list[str], folder: Path) -> tuple[float, float]:
    """Processor seconds, and megabytes."""
    peak, before = 0, sum(os.times()[2:4])
    with (folder / "log").open("w") as log:
        step = psutil.Popen([sys.executable, ROOT / command[0], *command[1:]], cwd=folder, stdout=log, stderr=log)
        while step.poll() is None:
            with suppress(psutil.Error, OSError):
                peak = max(peak, sum(map(_private, [step, *step.children(recursive=True)])))
            time.sleep(0.1)
    if step.returncode:
        raise subprocess.CalledProcessError(step.returncode, f"{command}: {(folder / 'log').read_text()}")
    return sum(os.times()[2:4]) - before, peak / 1e6


def _private(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared


def copies(data: Path, count: int, out: Path) -> None:
    tables = read_tables(data)
    renamed = {
        name: {
            f"{copy}{key}": f"{copy}{value}" if name == "utt2spk" else value
            for copy in range(count)
            for key, value in tables[name].items()
        }
        for name in ("wav.scp", "text", "utt2spk")
    }
    write_tables(out, renamed)


def growth(recipe: Path, encoder: str, scratch: Path) -> None:
    for count in (1, 10):
        for name in ("train", "dev", "test"):
            copies(recipe / "data" / name, count, scratch / f"{count}/given/{name}")
    print("| step | s, at 1 | at 10 | ratio | MB, at 1 | at 10 | ratio |\n" + "|---" * 7 + "|")
    seen = set()
    for line in STEPS.format(recipe=shlex.quote(str(recipe.absolute())), encoder=encoder).splitlines():
        command = shlex.split(line)
        (a, small), (b, large) = (cost(command, scratch / str(count)) for count in (1, 10))
        if (name := Path(command[0]).stem) not in seen:
            print(
                f"| `{name}` | {a:.1f} | {b:.1f} | {b / a:.1f} | {small:.0f} | {large:.0f} | {large / small:.2f} |",
                flush=True,
            )
        seen.add(name)


def synthetic(folder: Path, dtype: str, width: int, shards: int, utterances: int, frames: int) -> None:
    def arrays(shard: int) -> Iterator[tuple[str, np.ndarray]]:
        values = np.random.default_rng(shard).random((utterances, frames, width), np.float32) * 100
        return ((f"speaker{shard:05d}-utterance{number:05d}", each) for number, each in enumerate(values))

    def build(out: Output) -> Result:
        writer = StoreWriter(out.work, dtype, width)
        for shard in range(shards):
            writer.write(shard, arrays(shard))
        writer.finish(shards, {"spec": FrameSpec("noise", "none", 1, width, 0.02).to_dict()})
        return {"summary": f"{shards * utterances} utterances of noise"}

    Output(folder, "synthetic", {}, {}).make(build)


def sizes(scratch: Path) -> None:
    synthetic(scratch / "many", "uint16", 1, 1000, 1000, 50)
    started = time.process_time()
    store = open_store(scratch / "many")
    print(f"A store of {len(store)} utterances opens in {time.process_time() - started:.2f} s.")
    synthetic(scratch / "large", "float32", 768, 26, 100, 500)
    _, peak = cost(shlex.split("steps/train_quantizer.py --codebook-size 500 large quantizer"), scratch)
    gigabytes = sum(file.stat().st_size for file in scratch.glob("large/*.bin")) / 1e9
    print(f"k-means with 500 codes trains on {gigabytes:.1f} GB of features in {peak:.0f} MB.")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--encoder", default="openai/whisper-tiny", help="a small one keeps the run short")
    parser.add_argument("--layer", type=cli.positive, default=1, help="of that encoder")
    parser.add_argument("work_dir", type=Path, help="a recipe's, after stage 2, such as egs/an4")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        growth(args.work_dir, shlex.join(["--encoder", args.encoder, "--layer", str(args.layer)]), Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        sizes(Path(scratch))


if __name__ == "__main__":
    cli.run(main)
