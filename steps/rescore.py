#!/usr/bin/env python3
"""Rescore a decode dir's lattices with a better LM. score.py takes the result.

An ARPA LM replaces the lattices' LM scores. A neural LM, such as distilbert/distilgpt2, scores the best hypotheses of
each lattice, and is interpolated with the graph's LM.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.kaldi.nbest import NeuralRescoring, choose_examples
from espresso_ext.kaldi.rescore import rescore, rescore_nbest
from espresso_ext.lm.arpa import trigrams
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import is_neural_lm


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_rescoring()
    parser.add_cmd()
    parser.add_argument("graph_dir", type=Path, help="our graph dir, or the Kaldi lang dir that has the graph's G.fst")
    parser.add_argument(
        "lm",
        type=Path,
        help="an ARPA file, plain or .gz; the G.carpa that an earlier run wrote; or a causal LM's hub name or folder",
    )
    parser.add_argument("decode_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    lattices, jobs = Lattices(args.decode_dir), Jobs(args.cmd)
    held_out = HeldOutText(DataDir(folder).text() for folder in args.held_out)
    train = DataDir(args.examples) if args.examples else None
    texts = digest([DataDir(each).text_id() for each in [*args.held_out, args.examples] if each])

    def check_lm() -> None:
        if args.held_out:
            held_out.check_lm(args.lm, trigrams(args.lm), train.text().values() if train else [])

    if not is_neural_lm(args.lm):
        rescore(lattices, args.graph_dir, args.lm, args.out_dir, jobs, check_lm, texts)
        return
    from espresso_ext.acoustic.objectives import stored_objective

    scale = lattices.facts["search"]["acoustic_scale"] / stored_objective(lattices.facts, lattices.path).lattice_scale
    model = str(args.lm.absolute() if args.lm.is_dir() else args.lm)
    examples: tuple[str, ...] = ()
    if train:
        held_out.check_examples(train.path, train.text(), lattices.utterances)
        examples = tuple(each for each in choose_examples(train) if not held_out.is_in(each.split()))
    settings = NeuralRescoring(model, scale, args.nbest, args.neural_weight, examples, args.margin)
    rescore_nbest(lattices, args.graph_dir, settings, args.out_dir, jobs, args.device, texts)


if __name__ == "__main__":
    cli.run(main)
