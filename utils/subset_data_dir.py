#!/usr/bin/env python3
"""Copy some hours of a data dir: random utterances, or the shortest. If it has no more, all are copied."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.subset import subset_data_dir


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--hours", type=cli.above_zero, required=True, help="the most audio to keep")
    parser.add_argument("--shortest", action="store_true", help="which are the easiest to align from a flat start")
    parser.add_seed()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    subset_data_dir(DataDir(args.data_dir), args.hours, args.shortest, args.seed, args.out_dir)


if __name__ == "__main__":
    cli.run(main)
