#!/usr/bin/env python3
"""Train a quantizer on a feature store, in bounded memory. An interrupted repcodec run resumes."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.quantizers import KINDS
from espresso_ext.quantizers.settings import LAYOUTS, QuantizerSettings
from espresso_ext.quantizers.train import train_quantizer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.stores.opening import open_features


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--type", choices=KINDS, default="kmeans", help="the kind of quantizer")
    parser.add_argument(
        "--codebook-size", type=cli.positive, help="codes in a codebook (kmeans 500, mvq 256, repcodec 1024)"
    )
    parser.add_argument("--num-codebooks", type=cli.positive, help="codes a frame (mvq 4, the others 1)")
    parser.add_argument("--valid", type=Path, help="held-out features on which to measure the error")
    parser.add_argument("--max-memory", type=cli.positive, default=1024, help="megabytes for the sample of frames")
    parser.add_argument("--layout", choices=LAYOUTS, help="kmeans: of several codebooks (residual)")
    parser.add_argument("--steps", type=cli.positive, help="repcodec: training steps (20 passes over the data)")
    parser.add_argument("--width", type=cli.positive, help="repcodec: of its layers (grows with the data)")
    parser.add_argument("--config", type=Path, help="repcodec: the layers and schedule of a RepCodec training YAML")
    parser.add_seed()
    parser.add_device()
    parser.add_cmd()
    parser.add_argument("features", type=Path, help="stage 3's folder, or another tool's .npy, .scp or cuts")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    features, valid = open_features(args.features), open_features(args.valid) if args.valid else None
    train_quantizer(features, valid, args.out_dir, cli.fill(QuantizerSettings, args), args.device, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
