#!/usr/bin/env python3
"""Make a data dir of utterances of at most 20 s from long recordings, by cutting them in their pauses.

With --align-with, the transcripts are cut too, into their sentences. They may have wrong words, lack some of the
speech, or have text that was not spoken: the sentences that match are kept, and left_out.txt lists the rest.
Without it, voice activity detection finds the speech.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.alignment.corpus import Aligning
from espresso_ext.alignment.models import open_model
from espresso_ext.alignment.segmentation import MIN_CONFIDENCE, segment_recordings
from espresso_ext.cli.corpus import add_corpus_options, read_uncut_corpus
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--align-with", metavar="MODEL", help="a recognizer, or a CTC model's hub name, for the language"
    )
    parser.add_argument(
        "--min-confidence",
        type=cli.share,
        default=MIN_CONFIDENCE,
        help="a sentence is kept if each of its words has this much",
    )
    parser.add_argument("--lexicon", type=Path, help="pronunciations that add to the model's, or replace them")
    parser.add_argument("--encoder", help="the new place of the recognizer's encoder, if it has moved")
    parser.add_device()
    parser.add_jobs()
    add_corpus_options(parser)
    parser.add_argument("corpus", type=Path, help="what import_data.py reads, such as a folder of .wav and .txt files")
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args(argv)
    if (args.lexicon or args.encoder) and not args.align_with:
        parser.error("--lexicon and --encoder need --align-with")
    aligning = args.align_with and Aligning(open_model(args.align_with, args.device, args.encoder), args.lexicon)
    corpus = read_uncut_corpus(args)
    segment_recordings(aligning, corpus, args.min_confidence, args.data_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
