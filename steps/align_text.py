#!/usr/bin/env python3
"""Find the times of the sentences, words and phones of transcribed recordings of any length.

textgrid  <recording>.TextGrid for Praat, with the tiers `words`, `phones` and `sentences`
eaf       <recording>.eaf for ELAN, with the same tiers
srt, vtt  <recording>.srt or .vtt: the transcript as subtitles, with its own punctuation
ctm       words.ctm and phones.ctm
json      <recording>.json, with the sentences, and each word's times, confidence and phones

All but json also give words.ctm, which has the confidences. Text for which no speech is found is listed in
unaligned.txt.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.alignment.align_text import FORMATS, align_text
from espresso_ext.alignment.corpus import Aligning
from espresso_ext.alignment.models import open_model
from espresso_ext.cli.corpus import add_corpus_options, read_uncut_corpus
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--format", choices=FORMATS, type=str.lower, default="textgrid", help="what to write")
    parser.add_argument("--plot", action="store_true", help="also draw the first 6 s of speech, as <recording>.png")
    parser.add_argument("--lexicon", type=Path, help="pronunciations that add to the model's, or replace them")
    parser.add_argument("--encoder", help="the encoder's new place, if it has moved")
    parser.add_device()
    parser.add_jobs()
    add_corpus_options(parser)
    parser.add_argument("model", help="a recognizer, or a CTC model's hub name, such as facebook/wav2vec2-base-960h")
    parser.add_argument("corpus", type=Path, help="what import_data.py reads, such as a folder of .wav and .txt files")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    if args.out_dir.is_file():
        parser.error(f"{args.out_dir} is a file. Give the folder with the audio and its text, and then a new folder")
    aligning = Aligning(open_model(args.model, args.device, args.encoder), args.lexicon)
    corpus = read_uncut_corpus(args)
    align_text(aligning, corpus, args.format, args.plot, args.out_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
