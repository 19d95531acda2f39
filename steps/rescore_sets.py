#!/usr/bin/env python3
"""Run rescore.py on each set in <decode_dir>, and compile an ARPA LM only once."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import rescore_sets
from espresso_ext.runtime.values import is_neural_lm


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--eval-sets", default="dev,test", help="the sets to rescore")
    parser.add_neural_lm()
    parser.add_cmd()
    parser.add_dry_run()
    for name in ("graph_dir", "lm", "decode_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    folders = (args.graph_dir, args.lm, args.decode_dir, args.out_dir)
    neural: list[object] = []
    if is_neural_lm(args.lm):
        neural += ["--nbest", args.nbest, "--neural-weight", args.neural_weight, "--device", args.device]
        neural += ["--examples", args.examples] if args.examples else []
    run_commands(rescore_sets(*folders, args.eval_sets.split(","), args.cmd, neural), args.dry_run)


if __name__ == "__main__":
    cli.run(main)
