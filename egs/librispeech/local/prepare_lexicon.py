#!/usr/bin/env python3
"""Copy the official lexicon without its stress marks, or each stress of a vowel would be a phone of its own."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.lm.lexicon import read_lexicon, unstressed, write_lexicon
from espresso_ext.runtime.errors import EspressoError


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("official", type=Path, help="librispeech-lexicon.txt")
    parser.add_argument("lexicon", type=Path, help="the file to write")
    args = parser.parse_args()
    if not args.official.exists():
        raise EspressoError(
            f"{args.official} is missing.", "Run stage 0, or give the folder of OpenSLR's resource 11 as --lm-dir."
        )
    lexicon = {word: unstressed(variants) for word, variants in read_lexicon(args.official).items()}
    write_lexicon(args.lexicon, lexicon)
    print(f"{args.lexicon}: {len(lexicon)} words")


if __name__ == "__main__":
    cli.run(main)
