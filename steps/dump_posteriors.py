#!/usr/bin/env python3
"""Write an acoustic model's log posteriors, less the log prior, as one Kaldi matrix an utterance.

With ark:- the standard output carries the matrices and nothing else:
  dump_posteriors.py final.pt tokens/test ark:- | copy-matrix ark:- ark:- | latgen-faster-mapped ...
"""

from pathlib import Path

from espresso_ext import cli


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--num-shards", type=cli.positive, default=1, help="parts to cut the utterances into")
    parser.add_argument("--shard-id", type=int, default=0, help="the part to write, counted from 0")
    parser.add_device()
    parser.add_argument("model", type=Path, help="final.pt, or its folder")
    parser.add_argument("inputs", type=Path, help="a store of tokens or features")
    parser.add_argument("wspecifier", help="such as ark:-, ark:FILE, ark,scp:ARK,SCP or 'ark:| COMMAND'")
    args = parser.parse_args()
    from espresso_ext.acoustic.posteriors import dump_posteriors

    dump_posteriors(args.model, args.inputs, args.wspecifier, args.device, args.shard_id, args.num_shards)


if __name__ == "__main__":
    cli.run(main)
