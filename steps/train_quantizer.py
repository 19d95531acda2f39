#!/usr/bin/env python3
"""Train a quantizer on a random sample of a feature store's frames."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.jobs import Jobs
from espresso_ext.quantizers import KINDS
from espresso_ext.quantizers.train import Settings, train_quantizer
from espresso_ext.store import open_features


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--type", choices=KINDS, default="kmeans", help="the kind of quantizer")
    parser.add_argument("--codebook-size", type=cli.positive, default=500, help="codes in a codebook")
    parser.add_argument("--num-codebooks", type=cli.positive, default=1, help="codes a frame")
    parser.add_argument("--valid", type=Path, help="held-out features on which to measure the error")
    parser.add_argument("--max-memory", type=cli.positive, default=1024, help="megabytes for the sample of frames")
    parser.add_seed()
    parser.add_device()
    parser.add_cmd()
    parser.add_argument("features", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    features, valid = open_features(args.features), open_features(args.valid) if args.valid else None
    train_quantizer(features, valid, args.out_dir, cli.fill(Settings, args), args.device, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
