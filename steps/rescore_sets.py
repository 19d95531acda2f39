#!/usr/bin/env python3
"""Run rescore.py on each set in <decode_dir>, and compile an ARPA LM only once."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import rescore_sets
from espresso_ext.runtime.values import is_neural_lm


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--eval-sets", default="dev,test", help="the sets to rescore")
    parser.add_rescoring()
    parser.add_cmd()
    parser.add_dry_run()
    for name in ("graph_dir", "lm", "decode_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    folders = (args.graph_dir, args.lm, args.decode_dir, args.out_dir)
    flags = ["--cmd", args.cmd, *(word for folder in args.held_out for word in ("--held-out", folder))]
    if args.examples:
        flags += ["--examples", args.examples]
    if is_neural_lm(args.lm):
        flags += ["--nbest", args.nbest, "--neural-weight", args.neural_weight, "--device", args.device]
        flags += ["--margin", args.margin]
    run_commands(rescore_sets(*folders, args.eval_sets.split(","), flags), args.dry_run)


if __name__ == "__main__":
    cli.run(main)
