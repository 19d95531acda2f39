#!/usr/bin/env python3
"""For LF-MMI: make the chain topology and tree, and the phone LM's denominator graph, from a GMM's alignments."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.kaldi.align import Gmm, Transcribed
from espresso_ext.kaldi.chain import make_chain
from espresso_ext.kaldi.gmm import Tree
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import whole_number


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--leaves", type=whole_number(1, 1_000_000), default=200, help="the most pdfs in the tree")
    parser.add_argument(
        "--lm-states",
        type=whole_number(0, 1_000_000),
        default=200,
        help="the phone LM's states, in addition to those of a bigram",
    )
    parser.add_argument(
        "--subsampling", type=whole_number(1, 100), default=2, help="the number of 10 ms frames in one output frame"
    )
    parser.add_argument("--tree-of", type=Path, help="take the tree of this recognizer or model, and build none")
    parser.add_cmd()
    for name in ("data_dir", "mfcc_dir", "lang_dir", "gmm_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    corpus = Transcribed.open(args.data_dir, args.mfcc_dir, args.lang_dir)
    tree = Tree(args.leaves, args.tree_of and Gmm(args.tree_of))
    make_chain(corpus, Gmm(args.gmm_dir), args.out_dir, tree, args.lm_states, args.subsampling, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
