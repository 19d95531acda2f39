#!/usr/bin/env python3
"""A drop-in for fairseq's wav2vec-U dumper: from DATA/SPLIT.tsv to SAVE_DIR/SPLIT.npy and SPLIT.lengths.

It writes fp32, and copies the .tsv, .wrd and .phn. Unlike the original, it refuses a layer past the last, takes audio
of any rate and channels, and encodes audio longer than --whole-up-to in windows. The array appears only when complete.
"""

import shutil
from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.tsv import Tsv
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import WHOLE_SECONDS, FeatureSource
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.ownership import publishing
from espresso_ext.stores.filling import describe
from espresso_ext.stores.layouts.npy import write_npy


def main() -> None:
    # These come after our own imports, which say what to do if the environment is missing.
    import numpy as np
    from tqdm import tqdm

    parser = cli.Parser(__doc__, drop_in=True)
    parser.add_argument("data", type=Path, help="the folder of the tsv files")
    parser.add_argument("--split", required=True, help="which tsv to read")
    parser.add_argument("--save-dir", type=Path, required=True, help="the folder to write in")
    parser.add_argument("--checkpoint", required=True, help="a fairseq .pt file, a hub name or a folder")
    parser.add_argument("--layer", type=int, default=14, help="the transformer block, counted from 0")
    parser.add_whole(WHOLE_SECONDS)
    args = parser.parse_args()
    tsv, checkpoint = Tsv.read(args.data / f"{args.split}.tsv"), Checkpoint.open(args.checkpoint)
    layers = checkpoint.config.get("num_hidden_layers")
    if layers and args.layer not in range(layers):
        raise EspressoError(f"{args.checkpoint} has no layer {args.layer}.", f"Give a --layer from 0 to {layers - 1}.")
    audio, source = tsv.audio(), FeatureSource(checkpoint, args.layer + 1, "fp32", "auto", args.whole_up_to)
    features = tqdm(source.features(source.load(), audio), total=len(audio), disable=None, leave=False)
    with publishing(args.save_dir) as staged:
        lengths = write_npy(staged / f"{args.split}.npy", features, np.dtype(np.float32), checkpoint.dim)
        for suffix in ("tsv", "wrd", "phn"):
            labels = args.data / f"{args.split}.{suffix}"
            if labels.exists() and not args.save_dir.samefile(args.data):
                shutil.copyfile(labels, staged / f"{args.split}.{suffix}")
    result = describe(dict(zip(tsv.names, lengths, strict=True)), f"layer {args.layer} counted from 0")
    for message in checkpoint.warnings + result["warnings"]:
        warn(message)
    print(f"{args.save_dir / args.split}.npy: {result['summary']}")


if __name__ == "__main__":
    cli.run(main)
