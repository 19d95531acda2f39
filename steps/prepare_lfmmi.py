#!/usr/bin/env python3
"""Make what LF-MMI needs from the output of make_alignments.py: a tree, a decoding graph, and numerator graphs.

This runs make_chain, make_graph and make_numerators. They write <chain_dir>/{tree,numerators} and <graph_dir>.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.recipe.commands import run_commands
from espresso_ext.recipe.pipelines import ChainFolders, prepare_lfmmi


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--leaves", type=cli.positive, default=200, help="the most pdfs in the tree")
    parser.add_argument("--tree-set", default="train", help="the set from which the tree is built")
    parser.add_argument("--train-set", default="train", help="the set on which the model will be trained")
    parser.add_argument("--graph-lang", type=Path, help="the lang dir with the LM's words, if it is not <lang_dir>")
    parser.add_argument("--tree-of", type=Path, help="take the tree of this recognizer, and build none")
    parser.add_jobs()
    parser.add_dry_run()
    parser.add_argument("data_dir", type=Path, help="the folder that holds the sets")
    for name in ("lang_dir", "lm", "gmm_dir", "chain_dir", "graph_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    folders = cli.fill(ChainFolders, args)
    run_commands(prepare_lfmmi(folders, args.leaves, args.tree_set, args.train_set, args.cmd, args.nj), args.dry_run)


if __name__ == "__main__":
    cli.run(main)
