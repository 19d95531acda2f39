#!/usr/bin/env python3
"""Decode to lattices: dump_posteriors.py | copy-matrix | latgen-faster-mapped, or with a GMM for the baseline."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.decode import DecoderOptions, decode, gmm_scorer
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.mfcc import Mfcc
from espresso_ext.runtime.jobs import Jobs


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--acoustic-scale", type=cli.above_zero, help="0.25, or 1 for LF-MMI; 0.08 suits a GMM")
    parser.add_argument("--beam", type=cli.above_zero, default=15.0, help="the search's beam")
    parser.add_argument("--lattice-beam", type=cli.above_zero, help="the lattices' beam: 6, or 8 for LF-MMI")
    parser.add_argument("--max-active", type=cli.positive, default=7000, help="the most states alive at a frame")
    parser.add_argument("--transition-model", type=Path, help="a Kaldi graph dir's final.mdl, unless in or above it")
    parser.add_scoring()
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("graph_dir", type=Path, help="make_graph.py's, or that of your own Kaldi recipe")
    parser.add_argument("model", help="final.pt, its folder or a checkpoint; a:b for an ensemble; a GMM's folder")
    parser.add_argument("inputs", type=Path, help="a store of tokens or features, or MFCCs for a GMM")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    graph = Graph(args.graph_dir, args.transition_model)
    if Path(args.model, "final.mdl").exists():
        scorer = gmm_scorer(Gmm(Path(args.model)), Mfcc(args.inputs))
    else:
        from espresso_ext.acoustic.posteriors import network_scorer

        dumper = Path(__file__).with_name("dump_posteriors.py")
        models, how = cli.model_files(args.model), (args.state_prior_file, args.precision, args.device, args.nj)
        scorer = network_scorer(dumper, models, args.inputs, *how)
    objective = stored_objective(scorer.facts, scorer.path)
    scale, lattice_beam = args.acoustic_scale or objective.acoustic_scale, args.lattice_beam or objective.lattice_beam
    decode(graph, scorer, args.out_dir, DecoderOptions(scale, args.beam, lattice_beam, args.max_active), Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
