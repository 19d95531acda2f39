#!/usr/bin/env python3
"""Recognizers side by side, from audio to words, such as a student beside its teacher's pipeline.

Times include loading the models and Kaldi's search, but not Python's start. The systems take turns, and each one's
median round counts. egs/an4/RESULTS.md has the figures.
"""

from functools import partial
from pathlib import Path

import numpy as np
from posteriors import seconds

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.recognition.packing import find_recognizer
from espresso_ext.recognition.recognizer import Recognizer


def transcribe(folder: Path, data: DataDir) -> None:
    Recognizer.load(folder).recognize(data.audio)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--rounds", type=cli.positive, default=3, help="timed passes over the data")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument(
        "models", type=Path, nargs="+", help="their folders after stage 8; the others are compared with the first"
    )
    args = parser.parse_args()
    data, folders = DataDir(args.data_dir), list(map(find_recognizer, args.models))
    times = np.median(
        [[seconds(partial(transcribe, folder, data)) for folder in folders] for _ in range(args.rounds)], 0
    )
    audio = sum(data.durations().values())
    print("| model | times real time | times the first |\n|---|---|---|")
    for model, spent in zip(args.models, times, strict=True):
        print(f"| {model} | {audio / spent:.1f} | {times[0] / spent:.2f} |")


if __name__ == "__main__":
    cli.run(main)
