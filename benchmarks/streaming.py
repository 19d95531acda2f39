#!/usr/bin/env python3
"""tokenize_audio.py on Parquet, WebDataset and Shar: its speed against plain files, and its memory on more shards.

The data dir's utterances must be whole files with text and speakers. They are saved as 20 shards of each format, by
that format's own library. Time and memory are measured as in growth.py. docs/benchmarks.md has the figures.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from growth import cost

from espresso_ext import cli, open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.importing.shards.finding import find_shards
from espresso_ext.runtime.home import ROOT

SHARDS = 20


def measure(quantizer: Path, data: DataDir, folder: Path) -> None:
    sys.path.append(str(ROOT / "tests"))
    from shard_writers import WRITERS

    def tokenize(paths: list[Path], name: str) -> tuple[float, float]:
        return cost(["steps/tokenize_audio.py", str(quantizer), *map(str, paths), name], folder)

    text, speakers = data.text(), data.speakers()
    rows = [
        {"id": key, "file": audio.source, "text": " ".join(text[key]), "speaker": speakers[key]}
        for key, audio in data.audio.items()
    ]
    tokenize([Path(rows[0]["file"])], "warm-up")
    plain_seconds, megabytes = tokenize([data.path], "plain")
    expected, minutes = open_store(folder / "plain"), sum(data.durations().values()) / 60
    print(f"plain files, {len(rows)} utterances, {minutes:.0f} minutes: {plain_seconds:.1f} s, {megabytes:.0f} MB")
    for kind, save in WRITERS.items():
        shards = find_shards([save(rows, folder / kind, math.ceil(len(rows) / SHARDS))])
        seconds, megabytes = tokenize(shards, f"{kind}-all")
        _, fewer = tokenize(shards[: SHARDS // 10], f"{kind}-tenth")
        found = open_store(folder / f"{kind}-all")
        same = sum(np.array_equal(found[key], codes) for key, codes in expected.items())
        print(
            f"{kind}: {seconds:.1f} s, {plain_seconds / seconds:.0%} of the speed; {megabytes:.0f} MB for "
            f"{len(shards)} shards, {megabytes / fewer:.2f} times that for {SHARDS // 10}; {same} have the same tokens",
            flush=True,
        )


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("quantizer", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.quantizer.absolute(), DataDir(args.data_dir.absolute()), Path(scratch))


if __name__ == "__main__":
    cli.run(main)
