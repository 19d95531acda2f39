#!/usr/bin/env python3
"""Make a Kaldi data dir of a corpus, after decoding all its audio. Every problem is listed at once.

The source is one of these, or a folder with one for each of train, dev and test:
  a folder of audio, with or without a .txt or .lab file beside each recording
  a CSV, TSV or JSON Lines table, as of Common Voice, Hugging Face, NeMo or LJSpeech
  a Kaldi data dir, fairseq's .tsv with its .wrd, or lhotse's cuts, supervisions or recordings
"""

import argparse
import re
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.importing.entries import Reading
from espresso_ext.data.importing.importer import ImportOptions, import_data
from espresso_ext.data.importing.table import COLUMNS
from espresso_ext.runtime.jobs import Jobs


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def main() -> None:
    parser = cli.Parser(__doc__)
    for role, usual in COLUMNS.items():
        parser.add_argument(f"--{role}-column", metavar="NAME", help=f"if it is none of: {usual}")
    parser.add_argument("--audio-dir", type=Path, help="where a table's or a tsv's relative paths start")
    parser.add_argument("--speaker-pattern", type=pattern, help="a regular expression whose group finds it in a path")
    parser.add_argument(
        "--normalize",
        type=cli.boolean,
        metavar="true|false",
        help="the text's Unicode form, case and punctuation; by default, all but Kaldi's, fairseq's and lhotse's",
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
    import_data(
        args.source,
        Reading(columns, args.audio_dir),
        cli.fill(ImportOptions, args),
        args.data_dir,
        Jobs(args.cmd, args.nj),
    )


if __name__ == "__main__":
    cli.run(main)
