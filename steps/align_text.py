#!/usr/bin/env python3
"""Find the times of the words and phones of transcribed recordings of any length, with a finished experiment.

textgrid  <recording>.TextGrid for Praat, with the tiers `words` and `phones`; and words.ctm, which has the confidences
eaf       <recording>.eaf for ELAN, with the same tiers; and words.ctm
ctm       words.ctm and phones.ctm
json      <recording>.json, with each word's times, confidence and phones

Words keep their spelling. Text for which no speech is found is listed in unaligned.txt.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.alignment.align_text import FORMATS, align_text
from espresso_ext.alignment.corpus import Aligning
from espresso_ext.cli.corpus import add_corpus_options, read_uncut_corpus
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--format", choices=FORMATS, type=str.lower, default="textgrid", help="what to write")
    parser.add_argument("--plot", action="store_true", help="also draw the first 6 s of speech, as <recording>.png")
    parser.add_argument("--lexicon", type=Path, help="pronunciations that add to the experiment's, or replace them")
    parser.add_argument("--encoder", help="the encoder's new place, if it has moved")
    parser.add_device()
    parser.add_jobs()
    add_corpus_options(parser)
    parser.add_argument("experiment_dir", type=Path, help="a model's folder after stage 8, or any folder above it")
    parser.add_argument("corpus", type=Path, help="what import_data.py reads, such as a folder of .wav and .txt files")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    aligning = Aligning.load(args.experiment_dir, args.lexicon, args.device, args.encoder)
    corpus = read_uncut_corpus(args)
    align_text(aligning, corpus, args.format, args.plot, args.out_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
