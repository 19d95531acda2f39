#!/usr/bin/env python3
"""Make the decoding graph, HCLG.fst. It serves the GMM and every model trained on that GMM's alignments.

The lang dir needs the GMM's phones. Its words may differ from those that the GMM was trained with.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.graph import make_graph
from espresso_ext.kaldi.lang import Lang
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_cmd()
    parser.add_argument("lang_dir", type=Path)
    parser.add_argument("lm", type=Path, help="an ARPA language model, plain or .gz")
    parser.add_argument("gmm_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    make_graph(Lang(args.lang_dir), args.lm, Gmm(args.gmm_dir), args.out_dir, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
