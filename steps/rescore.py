#!/usr/bin/env python3
"""Replace the LM scores in a decode dir's lattices with those of a larger LM. score.py takes the result."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.kaldi.rescore import rescore
from espresso_ext.runtime.jobs import Jobs


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_cmd()
    parser.add_argument("graph_dir", type=Path, help="our graph dir, or the Kaldi lang dir that has the graph's G.fst")
    parser.add_argument("lm", type=Path, help="an ARPA file, plain or .gz, or the G.carpa that an earlier run wrote")
    parser.add_argument("decode_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    rescore(Lattices(args.decode_dir), args.graph_dir, args.lm, args.out_dir, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
