#!/usr/bin/env python3
"""Copy a part of a data dir: some hours or utterances, random or the shortest, or those in a list."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tools.subset import subset_data_dir


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--hours", type=cli.above_zero, help="the most audio to keep")
    parser.add_argument("--utterances", type=cli.positive, help="the most utterances to keep")
    lists = parser.add_mutually_exclusive_group()
    lists.add_argument("--utt-list", type=Path, help="a file with an utterance on each line")
    lists.add_argument("--spk-list", type=Path, help="a file with a speaker on each line")
    parser.add_argument("--shortest", action="store_true", help="keep the shortest utterances, not random ones")
    parser.add_seed()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    data, file = DataDir(args.data_dir), args.utt_list or args.spk_list
    if not (args.hours or args.utterances or file):
        parser.error("give --hours, --utterances, --utt-list or --spk-list")
    subset_data_dir(
        data, args.hours, args.utterances, file, bool(args.spk_list), args.shortest, args.seed, args.out_dir
    )


if __name__ == "__main__":
    cli.run(main)
