#!/usr/bin/env python3
"""Train a Kneser-Ney n-gram model over all the words of a lexicon, and write it as <out_dir>/lm.arpa.

The model is that of make_dictionary.py, but of one text as it stands: nothing is normalised, and nothing is held out.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.lm.dictionary import train_lm
from espresso_ext.lm.mixture import MAX_ORDER
from espresso_ext.runtime.values import whole_number


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--order", type=whole_number(1, MAX_ORDER), default=3, help="the length of the longest n-grams")
    parser.add_argument(
        "--min-count", type=cli.positive, default=1, help="keep only the longest n-grams that occur this often"
    )
    parser.add_argument("text", type=Path, help="one sentence a line, without ids")
    parser.add_argument("lexicon", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    train_lm(args.text, args.lexicon, args.out_dir, args.order, args.min_count)


if __name__ == "__main__":
    cli.run(main)
