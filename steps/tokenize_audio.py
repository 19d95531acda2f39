#!/usr/bin/env python3
"""Turn audio into a token store, with no features stored.

The encoder, the layer and the precision are those that the quantizer was trained with, unless they are given.
A dataset's shards are streamed, and nothing is unpacked: see docs/datasets.md.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.cli.columns import DATASET_HELP, add_column_options, find_dataset
from espresso_ext.data.datadir import DataDir, find_audio
from espresso_ext.encoders.feature_source import PRECISIONS, WHOLE_SECONDS
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import layers
from espresso_ext.stores.convert import convert_store
from espresso_ext.stores.opening import open_store
from espresso_ext.tokenizers.tokenizer import find_quantizer, source_for
from espresso_ext.tokenizers.tokenizing import tokenize_audio


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--encoder", help="needed for another tool's quantizer, or if the encoder has moved")
    parser.add_argument(
        "--layer", type=layers, help="the transformer block, counted from 1, or as in 5+9; for another tool's quantizer"
    )
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="auto takes that of the quantizer's features"
    )
    parser.add_whole(WHOLE_SECONDS)
    parser.add_device()
    parser.add_jobs()
    parser.add_quantizer()
    add_column_options(parser)
    parser.add_argument(
        "--export", type=Path, metavar="FILE", help="also write a .parquet or .jsonl file, as convert_store.py does"
    )
    parser.add_argument("audio", type=Path, nargs="+", help=f"a Kaldi data dir, audio files, or {DATASET_HELP}")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    if args.export and args.export.suffix not in (".parquet", ".jsonl"):
        parser.error(f"--export {args.export} must end in .parquet or .jsonl")
    if args.export and args.export.resolve().parent == args.out_dir.resolve():
        parser.error(f"--export {args.export} must lie outside {args.out_dir}")
    quantizer = SavedQuantizer(find_quantizer(args.quantizer), args.beam, args.config, args.duration_penalty)
    dataset = find_dataset(args.audio, args)
    audio = dataset or find_audio(args.audio)
    source, spec = source_for(quantizer, args.encoder, args.layer, args.precision, args.device, args.whole_up_to)
    data = DataDir(args.audio[0]) if args.audio[0].is_dir() and not dataset else None
    tokenize_audio(quantizer, source, spec, data or audio, args.out_dir, Jobs(args.cmd, args.nj))
    if args.export:
        print(convert_store(open_store(args.out_dir), args.export.suffix[1:], args.export, data, False, None, None))


if __name__ == "__main__":
    cli.run(main)
