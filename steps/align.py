#!/usr/bin/env python3
"""Align a data dir with a GMM, and store one pdf for every 10 ms. These are the acoustic model's targets."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.kaldi.align import Gmm, Transcribed, align
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_cmd()
    for name in ("data_dir", "mfcc_dir", "lang_dir", "gmm_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    corpus = Transcribed.open(args.data_dir, args.mfcc_dir, args.lang_dir)
    align(corpus, Gmm(args.gmm_dir), args.out_dir, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
