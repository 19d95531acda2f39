#!/usr/bin/env python3
"""Make the inputs of a student, which is a small model on fbank features.

This runs dump_features for each set. With --cuts it runs make_cuts, and stores no features for the training set.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import prepare_student


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--train-set", default="train", help="the set on which the student will be trained")
    parser.add_argument("--eval-sets", default="dev,test", help="the sets that it will decode")
    parser.add_argument("--cuts", type=Path, help="the folder for lhotse's cuts, if it is to be trained from those")
    parser.add_argument("--musan-dir", type=Path, help="with --cuts, also make cuts of MUSAN's noise")
    parser.add_jobs()
    parser.add_dry_run()
    parser.add_argument("data_dir", type=Path, help="the folder that holds the sets")
    parser.add_argument("fbank_dir", type=Path, help="the folder that gets a feature store for each set")
    args = parser.parse_args(argv)
    if args.musan_dir and not args.cuts:
        parser.error("--musan-dir needs --cuts")
    sets = (args.train_set, args.eval_sets.split(","))
    commands = prepare_student(args.data_dir, args.fbank_dir, *sets, args.cuts, args.musan_dir, args.cmd, args.nj)
    run_commands(commands, args.dry_run)


if __name__ == "__main__":
    cli.run(main)
