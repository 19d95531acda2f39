#!/usr/bin/env python3
"""Train a Kneser-Ney n-gram model over all the words of a lexicon, and write it as <out_dir>/lm.arpa."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.lm.ngram import train_lm


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--order", type=cli.positive, default=3, help="the longest n-gram")
    parser.add_argument("--min-count", type=cli.positive, default=1, help="of the longest n-grams that are kept")
    parser.add_argument("text", type=Path, help="one sentence a line, without ids")
    parser.add_argument("lexicon", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    train_lm(args.text, args.lexicon, args.out_dir, args.order, args.min_count)


if __name__ == "__main__":
    cli.run(main)
