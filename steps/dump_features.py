#!/usr/bin/env python3
"""Store one layer of a pretrained encoder for every utterance of a data dir or a dataset.

One pass serves several layers: give --layer 5,7,9 and an out_dir in which {layer} stands for the layer's number.
With --layer 5+9, one store holds both layers side by side, and each gets its own stream of codes.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.cli.columns import DATASET_HELP, add_column_options, find_dataset
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.dump import dump_features
from espresso_ext.encoders.feature_source import (
    DEFAULT_LAYER,
    PRECISIONS,
    WHOLE_SECONDS,
    FeatureSource,
    warn_of_unused_layer,
)
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import Layers, layers, layers_of
from espresso_ext.stores.opening import open_features


def layer_list(text: str) -> list[Layers]:
    return sorted(set(map(layers, text.split(","))), key=lambda each: layers_of(each)[::-1])


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--encoder", default="facebook/wav2vec2-base-960h", help="a hub name, a folder, a fairseq .pt file, or fbank"
    )
    parser.add_argument(
        "--layer",
        type=layer_list,
        help=f"the transformer block, counted from 1, or several as in 5+9 (default: {DEFAULT_LAYER})",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="auto takes bf16 if it is faster and within cosine 0.999 of fp32; int8 is the fastest on a processor",
    )
    choice.add_argument("--precision-of", type=Path, help="use the precision of these features, such as train's")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32", help="the stored type")
    parser.add_whole(WHOLE_SECONDS)
    parser.add_device()
    parser.add_jobs()
    add_column_options(parser)
    parser.add_argument("data", type=Path, nargs="+", help=f"a Kaldi data dir (wav.scp is enough), or {DATASET_HELP}")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    dataset = find_dataset(args.data, args)
    if len(args.data) > 1 and not dataset:
        parser.error("give one data dir, or the shards of a dataset, and then the output folder")
    data, checkpoint = dataset or DataDir(args.data[0]), Checkpoint.open(args.encoder)
    wanted = args.layer or [DEFAULT_LAYER]
    if len(wanted) > 1 and not (checkpoint.files and "{layer}" in str(args.out_dir)):
        parser.error("several layers need an encoder that has layers, and {layer} in out_dir")
    warn_of_unused_layer(checkpoint, args.layer[0] if args.layer else None)

    def of_layer(path: Path, layer: Layers) -> Path:
        return Path(str(path).replace("{layer}", str(layer)))

    precision, deepest = args.precision, wanted[-1]
    if args.precision_of:
        precision = open_features(of_layer(args.precision_of, deepest)).source.get("precision", "fp32")
    source = FeatureSource(checkpoint, layers_of(deepest)[-1], precision, args.device, args.whole_up_to)
    out_dirs = {layer: of_layer(args.out_dir, layer) for layer in wanted}
    dump_features(data, source, args.dtype, out_dirs, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
