#!/usr/bin/env python3
"""Write an English lexicon for the words of some data dirs, from the CMU dictionary.

A word that the dictionary lacks is guessed, and named in a warning.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.lm.english import can_be_said, english_lexicon
from espresso_ext.lm.lexicon import write_lexicon
from espresso_ext.runtime.errors import EspressoError, some, warn


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--letters-only", action="store_true", help="leave out words with any character but A to Z, ' and -"
    )
    parser.add_argument("data_dirs", type=Path, nargs="+")
    parser.add_argument("lexicon", type=Path, help="the file to write")
    args = parser.parse_args(argv)
    texts = (DataDir(path).text() for path in args.data_dirs)
    vocabulary = {word for text in texts for words in text.values() for word in words}
    if others := sorted(word for word in vocabulary if args.letters_only and not can_be_said(word)):
        warn(f"left out {len(others)} words that are not all letters: {some(others, 30)}.")
    lexicon, guessed = english_lexicon(vocabulary.difference(others))
    if unsaid := sorted(vocabulary.difference(others, lexicon)):
        raise EspressoError(
            f"cannot guess how to say {some(unsaid)}.", "Write them in letters, or give --letters-only."
        )
    write_lexicon(args.lexicon, lexicon)
    if guessed:
        warn(f"guessed the pronunciation of {some(guessed, 30)}.")
    print(f"{args.lexicon}: {len(lexicon)} words")


if __name__ == "__main__":
    cli.run(main)
