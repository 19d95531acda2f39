#!/usr/bin/env python3
"""Run rescore.py on each set in <decode_dir>, and compile the larger LM only once."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import rescore_sets


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--eval-sets", default="dev,test", help="the sets to rescore")
    parser.add_cmd()
    parser.add_dry_run()
    for name in ("graph_dir", "lm", "decode_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    folders = (args.graph_dir, args.lm, args.decode_dir, args.out_dir)
    run_commands(rescore_sets(*folders, args.eval_sets.split(","), args.cmd), args.dry_run)


if __name__ == "__main__":
    cli.run(main)
