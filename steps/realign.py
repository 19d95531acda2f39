#!/usr/bin/env python3
"""Align a data dir with a trained network. A model that learns these alignments beats one that learns the GMM's."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.acoustic.arguments import model_files
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.realign import realign
from espresso_ext.runtime.jobs import Jobs


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("inputs", help="the data dir's tokens or features")
    parser.add_argument("lang_dir", type=Path)
    parser.add_argument("gmm_dir", type=Path, help="the GMM whose alignments the model was trained on")
    parser.add_argument("model", type=model_files, help="a cross-entropy model's final.pt, or its folder")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    from espresso_ext.acoustic.posteriors import network_scorer

    dumper = Path(__file__).with_name("dump_posteriors.py")
    scorer = network_scorer(dumper, args.model, args.inputs, None, "fp32", args.device, args.nj)
    realign(DataDir(args.data_dir), Lang(args.lang_dir), Gmm(args.gmm_dir), scorer, args.out_dir, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
