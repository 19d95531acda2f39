#!/usr/bin/env python3
"""Turn a feature store into a token store."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.jobs import Jobs
from espresso_ext.quantizers.tokens import tokenize_features
from espresso_ext.store import open_features


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_device()
    parser.add_jobs()
    for name in ("quantizer", "features", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    tokenize_features(args.quantizer, open_features(args.features), args.out_dir, args.device, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
