#!/usr/bin/env python3
"""Decode to lattices: dump_posteriors.py | copy-matrix | latgen-faster-mapped, or with a GMM for the baseline."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.jobs import Jobs
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.decode import Search, decode, gmm_scorer
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.mfcc import Mfcc


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--acoustic-scale", type=cli.above_zero, default=0.25, help="about 1 / LM weight; 0.08 suits a GMM"
    )
    parser.add_argument("--beam", type=cli.above_zero, default=15.0, help="the search's beam")
    parser.add_argument("--lattice-beam", type=cli.above_zero, default=6.0, help="the lattices' beam")
    parser.add_argument("--max-active", type=cli.positive, default=7000, help="the most states alive at a frame")
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("graph_dir", type=Path)
    parser.add_argument("model", type=Path, help="final.pt or its folder, or a GMM's folder")
    parser.add_argument("inputs", type=Path, help="a store of tokens or features, or MFCCs for a GMM")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    graph = Graph(args.graph_dir)
    if (args.model / "final.mdl").exists():
        scorer = gmm_scorer(Gmm(args.model), Mfcc(args.inputs))
    else:
        from espresso_ext.acoustic.posteriors import network_scorer

        dumper = Path(__file__).with_name("dump_posteriors.py")
        scorer = network_scorer(dumper, args.model, args.inputs, args.device, args.nj)
    decode(graph, scorer, args.out_dir, cli.fill(Search, args), Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
