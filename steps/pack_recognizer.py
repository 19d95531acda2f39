#!/usr/bin/env python3
"""Gather everything that transcribe.py and align_text.py need into one folder that can be copied elsewhere.

A local encoder is packed too. One with a hub name is only named.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.acoustic.arguments import model_files
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.lattices import Lattices
from espresso_ext.recognition.packing import pack_recognizer


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--quantizer", type=Path, help="the quantizer of the model's inputs, if they are tokens")
    parser.add_argument("--transition-model", type=Path, help="as for decode.py")
    parser.add_argument("graph_dir", type=Path)
    parser.add_argument("model", type=model_files, help="final.pt or its folder; a:b for an ensemble")
    parser.add_argument("dev_decode_dir", type=Path, help="gives the decoder's settings, and any rescoring")
    parser.add_argument("score_dir", type=Path, help="gives the LM weight and the insertion penalty")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    graph, lattices = Graph(args.graph_dir, args.transition_model), Lattices(args.dev_decode_dir)
    pack_recognizer(args.model, args.quantizer, graph, lattices, args.score_dir, args.out_dir)


if __name__ == "__main__":
    cli.run(main)
