#!/usr/bin/env python3
"""Turn a feature store into a token store."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.quantizers.tokens import tokenize_features
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.stores.opening import open_features


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_device()
    parser.add_jobs()
    parser.add_quantizer()
    parser.add_argument("features", type=Path, help="stage 3's folder, or another tool's .npy, .scp or cuts")
    parser.add_argument("out_dir", type=Path, help="the folder to write the tokens to")
    args = parser.parse_args(argv)
    features = open_features(args.features)
    quantizer = SavedQuantizer(args.quantizer, args.beam, args.config, args.duration_penalty)
    tokenize_features(quantizer, features, args.out_dir, args.device, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
