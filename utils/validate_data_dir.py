#!/usr/bin/env python3
"""Check a Kaldi data dir's tables against each other, and the header of every recording. Changes nothing."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--no-text", action="store_true", help="accept a data dir without text or utt2spk")
    parser.add_argument(
        "--no-feats", action="store_true", help="has no effect; it is accepted because Kaldi's script has it"
    )
    parser.add_argument("data_dirs", type=Path, nargs="+")
    args = parser.parse_args(argv)
    for path in args.data_dirs:
        print(f"{path}: {DataDir(path).validate(needs_text=not args.no_text)}")


if __name__ == "__main__":
    cli.run(main)
