#!/usr/bin/env python3
"""Compute the GMM's features: MFCCs, less each speaker's mean. Later GMM steps run as many jobs as this one."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.mfcc import make_mfcc
from espresso_ext.runtime.jobs import Jobs


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--sample-rate", type=int, choices=(8000, 16000), default=16000, help="Hz to resample to")
    parser.add_jobs()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    make_mfcc(DataDir(args.data_dir), args.out_dir, args.sample_rate, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
