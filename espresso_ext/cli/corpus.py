"""The options that say how to read a corpus, for import_data.py and the steps that take what it takes."""

import argparse
import re
from dataclasses import replace

from espresso_ext.cli.columns import add_column_options, column_options
from espresso_ext.cli.parser import Parser, fill
from espresso_ext.importing.entries import Reading
from espresso_ext.importing.importer import Corpus, ImportOptions
from espresso_ext.lm.word_lists import language_code
from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.values import boolean, normalization


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def add_corpus_options(parser: Parser) -> None:
    add_column_options(parser)
    parser.add_argument(
        "--folder-splits",
        type=boolean,
        metavar="true|false",
        help="whether folders and lists with names such as train, dev and test are sets; by default, if all have them",
    )
    parser.add_argument(
        "--tier",
        action="append",
        default=[],
        metavar="A,B",
        help="the annotations' tiers that transcribe a speaker, with * for any text; by default, those with utterances",
    )
    parser.add_argument("--speaker-pattern", type=pattern, help="a regular expression that finds the speaker in a path")
    parser.add_argument(
        "--normalize",
        type=normalization,
        metavar="true|false|tr|az",
        help="normalise Unicode, case and punctuation; by default, Kaldi, fairseq and lhotse text is left as it is",
    )
    parser.add_argument(
        "--language", type=language_code, help="write out the numbers that have only one reading in this language"
    )
    parser.add_argument("--no-text", action="store_true", help="leave out the transcripts")


def corpus_options(args: argparse.Namespace) -> tuple[Reading, ImportOptions]:
    tiers = [name for names in args.tier for name in names.split(",") if name.strip()]
    reading = replace(column_options(args), folder_splits=args.folder_splits, tiers=tiers, no_text=args.no_text)
    return reading, fill(ImportOptions, args)


def read_uncut_corpus(args: argparse.Namespace) -> Corpus:
    """Read `args.corpus`, whose recordings may have any length, and give the readers' warnings."""
    reading, options = corpus_options(args)
    corpus = Corpus([args.corpus], reading, options, is_uncut=True)
    for message in reading.warnings:
        warn(message)
    return corpus
