#!/usr/bin/env python3
"""Write an acoustic model's log posteriors minus the log prior, as a Kaldi matrix for each utterance.

An LF-MMI model's outputs are written unchanged. Chunks, the label delay and CMVN are applied as in training.
With ark:- the standard output carries the matrices and nothing else:
  dump_posteriors.py final.pt tokens/test ark:- | copy-matrix ark:- ark:- | latgen-faster-mapped ...
"""

import sys
from dataclasses import replace

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.acoustic.arguments import add_posterior_options, model_files
from espresso_ext.acoustic.statistics import PRIOR_FLOOR
from espresso_ext.kaldi.matrices import Wspecifier
from espresso_ext.runtime.values import number


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    add_posterior_options(parser)
    parser.add_argument("--state-prior-floor", type=number(1e-300, 1), default=PRIOR_FLOOR, help="the smallest prior")
    parser.add_argument("--apply-log-softmax", action="store_true", help="apply it even to an LF-MMI model's outputs")
    parser.add_argument(
        "--max-tokens", type=cli.positive, help="the most input frames in a batch; the default suits the device"
    )
    parser.add_argument("--model-overrides", default="{}", help="a dict of the model's settings to change")
    parser.add_argument("--num-shards", type=cli.positive, default=1, help="parts to cut the utterances into")
    parser.add_argument("--shard-id", type=int, default=0, help="the part to write, counted from 0")
    parser.add_device()
    parser.add_argument("model", type=model_files, help="final.pt, its folder, or a checkpoint; a:b for an ensemble")
    parser.add_argument(
        "inputs", help="tokens or features: a store, an rspecifier such as scp:FILE, or Espresso's json"
    )
    parser.add_argument("wspecifier", help="such as ark:-, ark:FILE, ark,scp:ARK,SCP or 'ark:| COMMAND'")
    args = parser.parse_args(argv)
    output = Wspecifier(args.wspecifier)
    from espresso_ext.acoustic.posteriors import dump_posteriors, open_ensemble

    ensemble, inputs = open_ensemble(args.model, args.inputs, args.model_overrides, frame_shift=args.frame_shift)
    ensemble = ensemble.with_prior(args.state_prior_file, args.state_prior_floor)
    ensemble = replace(ensemble, log_softmax=ensemble.log_softmax or args.apply_log_softmax)
    shard, options = (args.shard_id, args.num_shards), {"precision": args.precision, "max_tokens": args.max_tokens}
    print(dump_posteriors(ensemble, inputs, output, *shard, args.device, **options), file=sys.stderr)


if __name__ == "__main__":
    cli.run(main)
