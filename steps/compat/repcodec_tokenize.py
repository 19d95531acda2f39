#!/usr/bin/env python3
"""A drop-in for RepCodec's tokenizer: it reads IN_DIR/{rank}_{n_shard}.npy and .len, and writes OUT_DIR/tokens.

It also reads HuBERT's SPLIT_{rank}_{n_shard}.npy and wav2vec_extract_features.py's SPLIT.npy, where the tsv is
SPLIT.tsv. With several codebooks, commas join a frame's codes. The tokens are those of the original at
--batch_size 1, whichever batch size you give.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.tsv import Tsv
from espresso_ext.quantizers import load_quantizer
from espresso_ext.quantizers.tokens import encode_store
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.ownership import publishing_file
from espresso_ext.runtime.values import whole_number
from espresso_ext.stores.convert import write_repcodec_tokens
from espresso_ext.stores.layouts.npy import NpyStore, shard_files


def main() -> None:
    from tqdm import tqdm  # After our own imports, which say what to do if the environment is missing.

    parser = cli.Parser(__doc__, drop_in=True)
    parser.add_argument("in_dir", type=Path, help="the folder of the features")
    parser.add_argument("--model", type=Path, required=True, help="a RepCodec checkpoint, or any other quantizer")
    parser.add_argument("--tsv_path", "--tsv-path", type=Path, required=True, help="the utterances, in order")
    parser.add_argument(
        "--model_config_path", "--model-config-path", type=Path, help="the YAML that the checkpoint was trained with"
    )
    parser.add_argument("--n_shard", "--n-shard", type=whole_number(1, 100_000), default=1, help="the number of shards")
    parser.add_argument("--use_gpu", "--use-gpu", action="store_true", help="use a GPU if there is one")
    parser.add_argument(
        "--batch_size", "--batch-size", type=cli.positive, default=1, help="accepted, but has no effect"
    )
    parser.add_argument("--out_dir", "--out-dir", type=Path, default=".", help="the folder to write to")
    args = parser.parse_args()
    tsv, split = Tsv.read(args.tsv_path), args.tsv_path.stem
    layouts = [shard_files(args.in_dir, args.n_shard, name) for name in ("", split)] + [[args.in_dir / f"{split}.npy"]]
    if not (files := next((files for files in layouts if files[0].exists()), None)):
        raise EspressoError(f"{layouts[0][0]} is missing, and so is {split}.npy.", "Check the folder and --n_shard.")
    features = NpyStore(args.in_dir, files, tsv)
    quantizer = load_quantizer(args.model, "auto" if args.use_gpu else "cpu", config=args.model_config_path)
    if features.width != quantizer.dim:
        raise EspressoError(
            f"{args.model} takes frames of dimension {quantizer.dim}, but {files[0]} has {features.width}.",
            "Give the features of the encoder and layer that it was trained on.",
        )
    features.check_values()
    codes = tqdm(encode_store(quantizer, features, features), total=len(features), disable=None, leave=False)
    with publishing_file(args.out_dir / "tokens") as temporary:
        write_repcodec_tokens(temporary, tsv, codes)
    print(f"{args.out_dir / 'tokens'}: {len(features)} utterances")


if __name__ == "__main__":
    cli.run(main)
