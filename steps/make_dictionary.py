#!/usr/bin/env python3
"""Write <out_dir>/lexicon.txt and lm.arpa for a corpus in any language, and report its OOV rates.

The LM is trained on train's transcripts, mixed with the commonest words of --language. Unless you give a lexicon,
English has the CMU dictionary's pronunciations, and any other language spells each word by its letters.
The words that cannot be recognised are listed in <out_dir>/missing_words.txt, and those with guessed pronunciations
in <out_dir>/guessed_words.txt.
"""

from dataclasses import fields
from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.lm.dictionary import DictionaryOptions, make_dictionary
from espresso_ext.lm.mixture import MAX_ORDER
from espresso_ext.lm.word_lists import language_code, shortest_code
from espresso_ext.runtime.values import ESPEAK, boolean, normalization, whole_number


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--language", type=language_code, help="the corpus's language, such as en or ru")
    parser.add_argument(
        "--lexicon", help="a file with a line of `word phone...` for each pronunciation, or espeak for espeak-ng's"
    )
    parser.add_argument(
        "--guess-pronunciations",
        type=boolean,
        default=True,
        metavar="true|false",
        help="guess the words that the lexicon lacks, with a model that is trained on it",
    )
    parser.add_argument("--ctc", action="store_true", help="spell each word by its letters, in any language")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--lm", type=Path, help="a finished ARPA language model, plain or .gz")
    choice.add_argument("--lm-text", type=Path, help="more text for the LM, with a sentence on each line")
    choice.add_argument(
        "--mix",
        type=Path,
        action="append",
        default=[],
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
    parser.add_argument(
        "--training-only", action="store_true", help="another dictionary decodes, so do not warn of unknown words"
    )
    parser.add_held_out("a further test set, whose transcripts are kept out of the LM as dev's and test's are")
    for name in ("train_dir", "dev_dir", "test_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    if args.lm and (args.max_words or args.max_ngrams):
        parser.error("--max-words and --max-ngrams do not apply to --lm. Give that file as --mix")
    if args.ctc and args.lexicon:
        parser.error("--ctc takes no --lexicon")
    args.language, args.mix = args.language and shortest_code(args.language), tuple(args.mix)
    args.espeak = args.lexicon == ESPEAK
    args.lexicon = Path(args.lexicon) if args.lexicon and not args.espeak else None
    options = DictionaryOptions(**{each.name: getattr(args, each.name) for each in fields(DictionaryOptions)})
    train, dev, test = map(DataDir, (args.train_dir, args.dev_dir, args.test_dir))
    held_out = [DataDir(folder) for folder in args.held_out]
    make_dictionary(train, dev, test, options, args.out_dir, decodes=not args.training_only, held_out=held_out)


if __name__ == "__main__":
    cli.run(main)
