#!/usr/bin/env python3
"""Make a Kaldi lang dir from a lexicon, adding optional silence and the word <unk>."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.lang import prepare_lang
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--words-of",
        type=Path,
        action="append",
        metavar="DATA_DIR",
        help="keep all the phones, but only the words of these transcripts, as training needs; may be repeated",
    )
    parser.add_cmd()
    parser.add_argument("lexicon", type=Path, help="a line of `word phone...` for each pronunciation")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    prepare_lang(args.lexicon, args.out_dir, Jobs(args.cmd), [DataDir(folder) for folder in args.words_of or ()])


if __name__ == "__main__":
    cli.run(main)
