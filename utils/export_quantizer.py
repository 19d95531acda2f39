#!/usr/bin/env python3
"""Write a quantizer as another tool's file.

hubert              k-means with one codebook, as the joblib file <out>
wav2vec-u           the same, as <out>/CLUS<K>/centroids.npy
multi_quantization  mvq, as the state dict <out>, for icefall
"""

from pathlib import Path

from espresso_ext import cli, load_quantizer  # If this import fails, run `. ./path.sh` first.
from espresso_ext.quantizers.export import EXPORTERS


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--to", choices=EXPORTERS, required=True, help="the tool that is to read it")
    parser.add_argument("quantizer", type=Path, help="stage 4's folder, or another tool's quantizer")
    parser.add_argument("out", type=Path, help="what to write; a file of yours there is never replaced")
    args = parser.parse_args(argv)
    inputs = [args.quantizer, args.quantizer / "centroids.npy"]
    print(EXPORTERS[args.to](load_quantizer(args.quantizer), args.out, inputs))


if __name__ == "__main__":
    cli.run(main)
