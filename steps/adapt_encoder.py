#!/usr/bin/env python3
"""Train an encoder's top blocks on a corpus, and write an encoder folder that our steps and transformers both load.

The layers below those blocks are computed once, and stored in <frozen_dir>. The blocks are then trained through a
small network, which is thrown away. By default it learns the transcripts' letters with CTC. The new encoder ends at
--layer. An interrupted run resumes from its last checkpoint.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.feature_source import PRECISIONS
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.training.adapt import adapt_encoder
from espresso_ext.training.options import adaptation_from, add_adaptation_options
from espresso_ext.training.train import switch_to_fairseq


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    add_adaptation_options(parser)
    parser.add_argument("--precision", choices=PRECISIONS, default="auto", help="that of the frozen layers")
    parser.add_device()
    parser.add_jobs()
    parser.add_argument(
        "--targets", type=Path, nargs=2, metavar=("TRAIN", "DEV"), help="for another objective: train_am.py's targets"
    )
    for name in ("train_dir", "dev_dir", "frozen_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    adaptation, settings = adaptation_from(args)
    switch_to_fairseq()
    if (settings.objective.targets == "transcripts") == bool(args.targets):
        parser.error(f"--criterion {args.criterion} {'takes no' if args.targets else 'needs'} --targets")
    train_targets, dev_targets = args.targets or (args.train_dir, args.dev_dir)
    sets = {"train": (DataDir(args.train_dir), train_targets), "dev": (DataDir(args.dev_dir), dev_targets)}
    jobs = Jobs(args.cmd, args.nj)
    adapt_encoder(sets, adaptation, settings, args.precision, args.frozen_dir, args.out_dir, args.device, jobs)


if __name__ == "__main__":
    cli.run(main)
