#!/usr/bin/env python3
"""Make a CTC model's lang dir and decoding graph, from the letters of the training transcripts and any LM.

The graph also spells the words that the LM lacks, as pieces such as `c@@ @@a@@ @@t`, which scoring joins.
Without --lm, its best path is the best letter of each frame.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.ctc import prepare_ctc_lang
from espresso_ext.kaldi.graph import make_graph
from espresso_ext.kaldi.lang import Lang
from espresso_ext.lm.letters import SPELLING
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--lm", type=Path, help="an ARPA language model, plain or .gz")
    parser.add_cmd()
    parser.add_argument("train_dir", type=Path, help="the data dir that the model is trained on")
    parser.add_argument("dev_dir", type=Path, help="its share of unknown words sets the cost of spelling one")
    for name in ("lang_dir", "graph_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    lang, jobs = args.lang_dir, Jobs(args.cmd)
    prepare_ctc_lang(DataDir(args.train_dir), DataDir(args.dev_dir), args.lm, lang, jobs)
    make_graph(Lang(lang), args.lm or lang / SPELLING, Gmm(lang), args.graph_dir, jobs)


if __name__ == "__main__":
    cli.run(main)
