#!/usr/bin/env python3
"""Train a TDNN on tokens or features with fairseq, and export it as <out_dir>/final.pt.

An interrupted run resumes from its last checkpoint.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.acoustic.train import Settings, train_am
from espresso_ext.jobs import Jobs


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--am", choices=["tdnn"], default="tdnn", help="the kind of network")
    parser.add_argument("--criterion", choices=["cross_entropy"], default="cross_entropy", help="the objective")
    parser.add_argument("--hidden-size", type=cli.positive, default=192, help="the width of each layer")
    parser.add_argument("--num-layers", type=cli.positive, default=3, help="the number of layers")
    parser.add_argument("--dropout", type=cli.share, default=0.15, help="after each layer")
    parser.add_argument("--mask-prob", type=cli.share, default=0.3, help="the share of input frames hidden")
    parser.add_argument("--epochs", type=cli.positive, default=15, help="passes over the data")
    parser.add_argument("--lr", type=cli.above_zero, default=3e-3, help="the peak learning rate")
    parser.add_argument("--max-tokens", type=cli.positive, default=1000, help="input frames in a batch")
    parser.add_argument(
        "--quantizer", type=Path, help="embed tokens by projecting its vectors: best for many codebooks"
    )
    parser.add_seed()
    parser.add_device()
    parser.add_cmd()
    for name in ("train_inputs", "train_alignments", "dev_inputs", "dev_alignments", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    train = LabelledFrames(args.train_inputs, args.train_alignments)
    dev = LabelledFrames(args.dev_inputs, args.dev_alignments)
    train_am(train, dev, args.quantizer, args.out_dir, cli.fill(Settings, args), args.device, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
