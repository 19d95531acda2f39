#!/usr/bin/env python3
"""A drop-in for icefall's quantizer training.

It trains on the frames of MEM_DIR/{L}layer-memory_manifest.json, which convert_store.py --to icefall writes. The method
is our own. The result is a multi_quantization state dict, MEM_DIR/{L}layer-{id}-bytes_per_frame_{B}-quantizer.pt.
"""

import time
from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.quantizers.export import export_multi_quantization, icefall_id
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.quantizers.train import fit_and_measure
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.ownership import publish_lines
from espresso_ext.stores.layouts.cuts import CutStore


def main() -> None:
    parser = cli.Parser(__doc__, drop_in=True)
    parser.add_argument("--output-layer-index", type=int, required=True, help="the L in the files' names")
    parser.add_argument(
        "--bytes-per-frame", type=int, choices=[1, 2, 4, 8, 16, 32], default=4, help="codebooks, of 256 codes each"
    )
    parser.add_argument("--memory-embedding-dim", type=cli.positive, default=1024, help="the frames' dimension")
    parser.add_argument("--mem-dir", type=Path, default="conformer_ctc/exp/mem", help="the manifest's folder")
    args = parser.parse_args()
    layer, settings = f"{args.output_layer_index}layer", QuantizerSettings("mvq", args.bytes_per_frame, 256)
    features = CutStore(args.mem_dir / f"{layer}-memory_manifest.json")
    if features.width != args.memory_embedding_dim:
        raise EspressoError(
            f"{features.path} has frames of dimension {features.width}, not {args.memory_embedding_dim}.",
            f"Give --memory-embedding-dim {features.width}.",
        )
    quantizer, result = fit_and_measure(features, None, settings, "auto", args.mem_dir)
    name = f"{layer}-{icefall_id(quantizer)}-bytes_per_frame_{args.bytes_per_frame}-quantizer.pt"
    summary = f"{export_multi_quantization(quantizer, args.mem_dir / name)}: {result['summary']}"
    log = args.mem_dir / "log" / time.strftime("log-quantizer_train-%Y-%m-%d-%H-%M-%S")
    publish_lines(log, [vars(args), summary])
    print(summary)


if __name__ == "__main__":
    cli.run(main)
