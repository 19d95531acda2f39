#!/usr/bin/env python3
"""Store one layer of a pretrained encoder for every utterance of a data dir."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.encoders.dump import dump_features
from espresso_ext.encoders.source import PRECISIONS, WHOLE_SECONDS, FeatureSource
from espresso_ext.jobs import Jobs
from espresso_ext.store import open_features


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--encoder", default="facebook/wav2vec2-base-960h", help="a hub name, a folder, a fairseq .pt file, or fbank"
    )
    parser.add_argument("--layer", type=int, default=9, help="the transformer block, counted from 1")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="auto takes bf16 where it is faster and stays at cosine 0.999 of fp32; int8 is the fastest and coarser",
    )
    choice.add_argument("--precision-of", type=Path, help="use the precision of these features, such as train's")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32", help="of the stored features")
    parser.add_whole(WHOLE_SECONDS)
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("data_dir", type=Path, help="a Kaldi data dir; wav.scp is enough")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    data, jobs = DataDir(args.data_dir), Jobs(args.cmd, args.nj)
    precision = (
        open_features(args.precision_of).source.get("precision", "fp32") if args.precision_of else args.precision
    )
    source = FeatureSource(Checkpoint.open(args.encoder), args.layer, precision, args.device, args.whole_up_to)
    dump_features(data, source, args.dtype, args.out_dir, jobs)


if __name__ == "__main__":
    cli.run(main)
