#!/usr/bin/env python3
"""Make a Kaldi data dir from a corpus, after decoding all its audio. Every problem is listed at once.

The summary says which columns and files were used, and which were ignored. Columns are given by name or, in a
table without a header, by number from 1. Times are in seconds, or in milliseconds if the column's name ends in ms.

The source is one of these, or a folder with one for each of train, dev and test:
  a folder of audio, with or without a .txt or .lab file beside each recording
  a folder of long recordings, with a TextGrid, an ELAN .eaf, an SRT or a WebVTT file beside each
  a CSV, TSV or JSON Lines table, as of Common Voice, Hugging Face, NeMo or LJSpeech
  a Kaldi data dir, fairseq's .tsv with its .wrd, or lhotse's cuts, supervisions or recordings
  Parquet files, WebDataset tars or lhotse Shar, by name, folder, glob or brace pattern; their clips are copied to
  <data_dir>/audio
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.cli.corpus import add_corpus_options, corpus_options
from espresso_ext.importing.importer import import_data
from espresso_ext.runtime.jobs import Jobs


def make_parser() -> cli.Parser:
    """A recipe checks its --import-options with it before any work."""
    parser = cli.Parser(__doc__)
    add_corpus_options(parser)
    parser.add_jobs()
    parser.add_argument("source", type=Path, nargs="+", help="the corpus; only shards may be several")
    parser.add_argument("data_dir", type=Path)
    return parser


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    import_data(args.source, *corpus_options(args), args.data_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
