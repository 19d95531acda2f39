#!/usr/bin/env python3
"""Compute the GMM's features: 13 MFCCs with per-speaker mean normalisation.

The GMM steps that read them run as many jobs as this step did.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.mfcc import Mfcc, make_mfcc, subset_mfcc
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--sample-rate", type=int, choices=(8000, 16000), help="resample to this many Hz (default: 16000)"
    )
    parser.add_argument(
        "--subset-of", type=Path, metavar="MFCC_DIR", help="copy the features from those of a larger data dir"
    )
    parser.add_jobs()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    data = DataDir(args.data_dir)
    if not args.subset_of:
        make_mfcc(data, args.out_dir, args.sample_rate or 16000, Jobs(args.cmd, args.nj))
        return
    whole = Mfcc(args.subset_of)
    if args.sample_rate not in (None, whole.sample_rate):
        raise EspressoError(
            f"{whole.path} holds MFCCs of {whole.sample_rate} Hz audio, but --sample-rate is {args.sample_rate}.",
            "Give both sets the same rate.",
        )
    subset_mfcc(data, whole, args.out_dir, args.nj)


if __name__ == "__main__":
    cli.run(main)
