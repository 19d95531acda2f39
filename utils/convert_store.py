#!/usr/bin/env python3
"""Write features or tokens in another tool's layout. NAME is the store's own name.

ark       NAME.ark and NAME.scp: Kaldi's float matrices. For tokens, NAME.ark.json names their quantizer
npy       NAME.npy, NAME.lengths and NAME.tsv, as wav2vec-U has them
text      NAME.txt: `utterance frame...`, with commas between a frame's values
km        NAME.km, NAME.tsv and dict.km.txt: HuBERT's labels
repcodec  tokens, as RepCodec writes them
lhotse    NAME_cuts.jsonl.gz and NAME_cuts.h5: cuts with codebook_indexes, or with encoder_memory
icefall   {layer}layer-memory_manifest.json and its .h5: what quantizer_train.py reads
jsonl     NAME.jsonl: a row for each utterance, with its id, codes and duration, and any text and speaker
parquet   NAME.parquet: the same rows. Hugging Face's datasets.load_dataset opens both
store     our own format, in the folder <out>. It keeps the --frame-shift and --codebook-size of another tool's tokens
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.runtime.values import frame_shift, whole_number
from espresso_ext.stores.convert import LAYOUTS, convert_store, copy_store
from espresso_ext.stores.opening import open_store


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--to", choices=[*LAYOUTS, "store"], required=True, help="the layout")
    parser.add_argument(
        "--data-dir", type=Path, help="the source of audio paths, durations, text and speakers, where a layout has them"
    )
    parser.add_argument("--frame-shift", type=frame_shift, help="for another tool's frames: seconds, as 0.08 or 1/75")
    parser.add_argument("--codebook-size", type=cli.positive, help="for another tool's tokens: the codes in a codebook")
    parser.add_argument("--dedup", action="store_true", help="remove repeats, and write each token's duration")
    bpe = parser.add_mutually_exclusive_group()
    bpe.add_argument(
        "--bpe-size", type=whole_number(3, 1_000_000), help="train bpe.model with this many pieces, and apply it"
    )
    bpe.add_argument("--bpe-model", type=Path, help="apply a bpe.model that --bpe-size wrote for another set")
    parser.add_argument("store", help="features or tokens: our store, another tool's file, or a Kaldi rspecifier")
    parser.add_argument("out", type=Path, help="a folder, or the main file with its usual suffix")
    args = parser.parse_args(argv)
    if args.to == "store" and (args.data_dir or args.dedup or args.bpe_size or args.bpe_model):
        parser.error("--to store copies the frames as they are: drop --data-dir, --dedup and the BPE options")
    store = open_store(args.store, frame_shift=args.frame_shift, codebook_size=args.codebook_size)
    if args.to == "store":
        copy_store(store, args.out)
    else:
        data = DataDir(args.data_dir) if args.data_dir else None
        print(convert_store(store, args.to, args.out, data, args.dedup, args.bpe_size, args.bpe_model))


if __name__ == "__main__":
    cli.run(main)
