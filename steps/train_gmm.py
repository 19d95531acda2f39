#!/usr/bin/env python3
"""Train a GMM with Kaldi: monophones from a flat start, or triphones with --start-from."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.kaldi.align import Gmm, Transcribed
from espresso_ext.kaldi.gmm import Tree, train_gmm
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import whole_number


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--start-from", type=Path, help="train triphones, starting from this GMM's alignments")
    parser.add_argument(
        "--leaves", type=whole_number(1, 1_000_000), default=2000, help="the largest number of pdfs in a triphone tree"
    )
    parser.add_argument(
        "--gaussians", type=whole_number(1, 10_000_000), default=1000, help="the total number of Gaussians"
    )
    parser.add_argument("--iterations", type=whole_number(1, 1000), default=25, help="passes over the data")
    parser.add_argument("--tree-of", type=Path, help="take the tree of this recognizer or model, and build none")
    parser.add_cmd()
    for name in ("data_dir", "mfcc_dir", "lang_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    if args.tree_of and not args.start_from:
        parser.error("--tree-of is for triphones, and needs --start-from")
    corpus = Transcribed.open(args.data_dir, args.mfcc_dir, args.lang_dir)
    start = Gmm(args.start_from) if args.start_from else None
    tree = Tree(args.leaves, args.tree_of and Gmm(args.tree_of))
    train_gmm(corpus, start, args.out_dir, tree, args.gaussians, args.iterations, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
