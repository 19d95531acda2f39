#!/usr/bin/env python3
"""Make a Kaldi data dir from a corpus, after decoding all its audio. Every problem is listed at once.

The summary says which columns and files were used, and which were ignored. Columns are given by name or, in a
table without a header, by number from 1. Times are in seconds, or in milliseconds if the column's name ends in ms.

The source is one of these, or a folder with one for each of train, dev and test:
  a folder of audio, with or without a .txt or .lab file beside each recording
  a folder of long recordings, with a TextGrid, an ELAN .eaf, an SRT or a WebVTT file beside each
  a CSV, TSV or JSON Lines table, as of Common Voice, Hugging Face, NeMo or LJSpeech
  a Kaldi data dir, fairseq's .tsv with its .wrd, or lhotse's cuts, supervisions or recordings
"""

import argparse
import re
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.importing.columns import COLUMNS
from espresso_ext.data.importing.entries import Reading
from espresso_ext.data.importing.importer import ImportOptions, import_data
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import normalization


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def main() -> None:
    parser = cli.Parser(__doc__)
    for role, usual in COLUMNS.items():
        parser.add_argument(
            f"--{role}-column", metavar="NAME", help=f"by default, one of: {', '.join(re.split('[ ,]', usual))}"
        )
    parser.add_argument("--ignore-columns", default="", metavar="A,B", help="columns that must not be used")
    parser.add_argument("--audio-dir", type=Path, help="the folder where the corpus's relative paths start")
    parser.add_argument(
        "--folder-splits",
        type=cli.boolean,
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
    parser.add_argument("--no-text", action="store_true", help="leave out the transcripts")
    parser.add_argument(
        "--skip-bad", action="store_true", help="go on without bad entries, and list them in left_out.txt"
    )
    parser.add_jobs()
    parser.add_argument("source", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    columns = {role: name for role in COLUMNS if (name := getattr(args, f"{role}_column"))}
    tiers = [name for names in args.tier for name in names.split(",") if name.strip()]
    reading = Reading(columns, args.audio_dir, args.ignore_columns.split(","), args.folder_splits, tiers, args.no_text)
    import_data(args.source, reading, cli.fill(ImportOptions, args), args.data_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
