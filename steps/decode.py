#!/usr/bin/env python3
"""Decode to lattices: dump_posteriors.py | copy-matrix | latgen-faster-mapped, or with a GMM for the baseline."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.acoustic.arguments import add_posterior_options, model_files
from espresso_ext.acoustic.objectives import OBJECTIVES, stored_objective
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.decode import DecoderOptions, decode, gmm_scorer
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.mfcc import Mfcc
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import INT32_MAX, number, whole_number


def defaults(name: str) -> str:
    return f"(default: {', '.join(f'{getattr(each, name):g} for {each.title}' for each in OBJECTIVES.values())})"


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    scale, beam = number(1e-4, 1000), number(0.01, 10_000)
    parser.add_argument("--acoustic-scale", type=scale, help=f"0.08 suits a GMM {defaults('acoustic_scale')}")
    parser.add_argument("--beam", type=beam, default=15.0, help="the beam of the search")
    parser.add_argument("--lattice-beam", type=beam, help=f"the beam of the lattices {defaults('lattice_beam')}")
    parser.add_argument(
        "--max-active", type=whole_number(2, INT32_MAX), default=7000, help="the most states that are active at a frame"
    )
    parser.add_argument(
        "--transition-model", type=Path, help="the final.mdl of a Kaldi graph dir, if it is not in or above that dir"
    )
    add_posterior_options(parser)
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("graph_dir", type=Path, help="the output of make_graph.py, or of Kaldi's mkgraph.sh")
    parser.add_argument(
        "model", type=model_files, help="final.pt, its folder or a checkpoint; a:b for an ensemble; a GMM's folder"
    )
    parser.add_argument("inputs", help="tokens or features, as for dump_posteriors.py; MFCCs for a GMM")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    graph = Graph(args.graph_dir, args.transition_model)
    folder = args.model[0].parent
    if args.model == [folder / "final.pt"] and not args.model[0].exists() and (folder / "final.mdl").exists():
        scorer = gmm_scorer(Gmm(folder), Mfcc(Path(args.inputs)))
    else:
        from espresso_ext.acoustic.posteriors import network_scorer

        dumper = Path(__file__).with_name("dump_posteriors.py")
        options = (args.state_prior_file, args.precision, args.device, args.nj, args.frame_shift)
        scorer = network_scorer(dumper, args.model, args.inputs, *options)
    objective = stored_objective(scorer.facts, scorer.path)
    search = DecoderOptions(
        args.acoustic_scale or objective.acoustic_scale,
        args.beam,
        args.lattice_beam or objective.lattice_beam,
        args.max_active,
    )
    decode(graph, scorer, args.out_dir, search, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
