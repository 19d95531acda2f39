#!/usr/bin/env python3
"""For LF-MMI: make the chain topology and tree, and the phone LM's denominator graph, from a GMM's alignments."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.kaldi.align import Gmm, Transcribed
from espresso_ext.kaldi.chain import make_chain
from espresso_ext.runtime.jobs import Jobs


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--leaves", type=cli.positive, default=200, help="the most pdfs in the tree")
    parser.add_argument("--lm-states", type=cli.natural, default=200, help="the phone LM's states beyond its bigram's")
    parser.add_argument("--subsampling", type=cli.positive, default=2, help="10 ms frames for each of the model's")
    parser.add_cmd()
    for name in ("data_dir", "mfcc_dir", "lang_dir", "gmm_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    corpus = Transcribed.open(args.data_dir, args.mfcc_dir, args.lang_dir)
    make_chain(corpus, Gmm(args.gmm_dir), args.out_dir, args.leaves, args.lm_states, args.subsampling, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
