#!/usr/bin/env python3
"""Train a GMM on <data_dir>/train, and align train and dev with it. The alignments are the acoustic model's targets.

This runs prepare_lang, make_mfcc, train_gmm for monophones and then triphones, and align.
They write <lang_dir> and <gmm_dir>/{mfcc,mono,tri,ali}.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import GmmTraining, make_alignments


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--leaves", type=cli.positive, default=2000, help="the most pdfs of the triphones")
    parser.add_argument("--gaussians", type=cli.positive, default=10_000, help="the triphones' Gaussians in all")
    parser.add_argument("--sample-rate", type=cli.positive, default=16000, help="the sample rate for the MFCCs")
    parser.add_argument("--mono-hours", type=cli.above_zero, help="train the monophones on the shortest utterances")
    parser.add_argument("--tri-hours", type=cli.above_zero, help="train the triphones on random utterances")
    parser.add_argument("--train-set", default="train", help="the training set to align, such as train_sp")
    parser.add_argument("--gmm-set", default="train", help="the set on which the GMM is trained")
    parser.add_argument("--own-words", action="store_true", help="give <lang_dir> only the words of that set and dev")
    parser.add_argument("--tree-of", type=Path, help="give the triphones the tree of this recognizer")
    parser.add_jobs()
    parser.add_dry_run()
    parser.add_argument("data_dir", type=Path, help="the folder that holds train, dev and test")
    for name in ("lexicon", "lang_dir", "gmm_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    folders = (args.data_dir, args.lexicon, args.lang_dir, args.gmm_dir)
    run_commands(make_alignments(*folders, cli.fill(GmmTraining, args), args.cmd, args.nj), args.dry_run)


if __name__ == "__main__":
    cli.run(main)
