#!/usr/bin/env python3
"""Make the decoding graph, and score the GMM of make_alignments.py as the baseline.

This runs make_graph, decode for dev and test, and score. They write <out_dir>/{graph,decode,score}.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import make_gmm_graph, score_gmm


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--lexicon", type=Path, help="first make <lang_dir> from this lexicon, which has the LM's words"
    )
    parser.add_argument(
        "--graph-only", action="store_true", help="make only the graph, which is all that the later stages need"
    )
    parser.add_argument("--rules", help="a corpus's own scoring rules, as for score.py")
    parser.add_argument("--equivalents", metavar="FILE", help="spellings that count as the same, as for score.py")
    parser.add_argument("--command", help="the command that made this system, as for score.py")
    parser.add_cmd()
    parser.add_dry_run()
    parser.add_argument("data_dir", type=Path, help="the folder that holds dev and test")
    for name in ("lang_dir", "lm", "gmm_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    passed_on = ("rules", "equivalents", "command")
    scoring = [word for name in passed_on if (value := vars(args)[name]) for word in (f"--{name}", value)]
    commands = list(make_gmm_graph(args.lang_dir, args.lm, args.gmm_dir, args.out_dir, args.lexicon, args.cmd))
    if not args.graph_only:
        commands += score_gmm(args.data_dir, args.gmm_dir, args.out_dir, scoring, args.cmd)
    run_commands(commands, args.dry_run)


if __name__ == "__main__":
    cli.run(main)
