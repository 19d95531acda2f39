#!/usr/bin/env python3
"""For LF-MMI: make each utterance's numerator graph, which is the acoustic model's target."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.chain import make_numerators
from espresso_ext.kaldi.lang import Lang
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--alignments", type=Path, help="the GMM's alignments; training then keeps each phone near its time in them"
    )
    parser.add_jobs()
    for name in ("data_dir", "lang_dir", "chain_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    data, lang, chain = DataDir(args.data_dir), Lang(args.lang_dir), Gmm(args.chain_dir)
    make_numerators(data, lang, chain, args.alignments, args.out_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
