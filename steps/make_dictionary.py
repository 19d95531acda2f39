#!/usr/bin/env python3
"""Write <out_dir>/lexicon.txt and lm.arpa for a corpus in any language, and report its OOV rates.

Unless you give your own, the lexicon spells each word by its letters, and the LM is trained on train's transcripts.
The words that cannot be recognised are listed in <out_dir>/missing_words.txt, and those with guessed pronunciations
in <out_dir>/guessed_words.txt.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.lm.dictionary import Mixing, make_dictionary
from espresso_ext.lm.ngram import MAX_ORDER
from espresso_ext.runtime.values import boolean, normalization, whole_number


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--lexicon", type=Path, help="a line of `word phone...` for each pronunciation")
    parser.add_argument(
        "--guess-pronunciations",
        type=boolean,
        default=False,
        metavar="true|false",
        help="guess the words that --lexicon lacks, with a model that is trained on it",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--lm", type=Path, help="an ARPA language model, plain or .gz")
    choice.add_argument("--lm-text", type=Path, help="more text for the LM, with a sentence on each line")
    choice.add_argument(
        "--mix",
        type=Path,
        action="append",
        metavar="PATH",
        help="a text, an ARPA file or a folder of them, to interpolate with the transcripts' LM; may be repeated",
    )
    parser.add_argument("--max-words", type=cli.positive, help="keep only this many words in the LM, the likeliest")
    parser.add_argument("--max-ngrams", type=cli.positive, help="prune the LM to this many n-grams")
    parser.add_argument(
        "--normalize",
        type=normalization,
        default=True,
        metavar="true|false|tr|az",
        help="normalise the words of these files; give the value that import_data.py had",
    )
    parser.add_argument(
        "--order", type=whole_number(1, MAX_ORDER), default=3, help="the length of the LM's longest n-grams"
    )
    parser.add_argument(
        "--min-count", type=cli.positive, default=1, help="keep only the longest n-grams that occur this often"
    )
    for name in ("train_dir", "dev_dir", "test_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    mixing = None
    if args.mix or args.max_words or args.max_ngrams:
        if args.lm or args.lm_text:
            parser.error("--max-words and --max-ngrams do not apply to --lm or --lm-text. Give that file as --mix")
        if args.min_count > 1:
            parser.error("--min-count does not go with --mix, --max-words or --max-ngrams. Prune with --max-ngrams")
        mixing = Mixing(tuple(args.mix or ()), args.max_words, args.max_ngrams)
    train, dev, test = map(DataDir, (args.train_dir, args.dev_dir, args.test_dir))
    own = {name: file for name in ("lexicon", "lm", "lm_text") if (file := getattr(args, name))}
    guess = args.guess_pronunciations
    make_dictionary(train, dev, test, own, args.normalize, args.order, args.min_count, args.out_dir, guess, mixing)


if __name__ == "__main__":
    cli.run(main)
