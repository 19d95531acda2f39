#!/usr/bin/env python3
"""Recognizers side by side, from audio to words, such as a student beside its teacher's pipeline, or ours and Whisper.

Times include loading the models and Kaldi's search, and --peer's include starting its job. The systems take turns, and
each one's median round counts. The figures are in the RESULTS.md of egs/an4 and egs/speechocean762.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from posteriors import seconds

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.recognition.encoder_heads.step import transcribe_with_encoder
from espresso_ext.recognition.packing import find_recognizer
from espresso_ext.recognition.recognizer import Recognizer
from espresso_ext.runtime.jobs import Jobs


def transcribe(folder: Path, data: DataDir) -> None:
    Recognizer.load(folder).recognize(data.audio)


def transcribe_with_peer(name: str, language: str, data: DataDir) -> None:
    """This runs the peer's encoder in int8, which is its fastest form on a processor."""
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Checkpoint.open(name)
        transcribe_with_encoder(data, checkpoint, language, "int8", "cpu", Path(scratch, "text"), Jobs("run.py", 1))


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--rounds", type=cli.positive, default=3, help="timed passes over the data")
    parser.add_argument("--peer", help="a model that transcribes by itself, such as openai/whisper-small; it is first")
    parser.add_argument("--language", default="en", help="the language in which the peer writes")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument(
        "models", type=Path, nargs="+", help="their folders after stage 8; the others are compared with the first"
    )
    args = parser.parse_args()
    data = DataDir(args.data_dir)
    systems = [(args.peer, partial(transcribe_with_peer, args.peer, args.language, data))] if args.peer else []
    systems += [(model, partial(transcribe, find_recognizer(model), data)) for model in args.models]
    times = np.median([[seconds(work) for _, work in systems] for _ in range(args.rounds)], 0)
    audio = sum(data.durations().values())
    print("| model | times real time | times the first |\n|---|---|---|")
    for (model, _), spent in zip(systems, times, strict=True):
        print(f"| {model} | {audio / spent:.1f} | {times[0] / spent:.2f} |")


if __name__ == "__main__":
    cli.run(main)
