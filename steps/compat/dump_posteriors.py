#!/usr/bin/env python3
"""Espresso's posterior dumper: DATA/<gen-subset>.json to a binary archive on the standard output.

As in Espresso, the chunks, the label delay and CMVN come from the command line, and there is a softmax only with
--apply-log-softmax. A warning says where these differ from the checkpoint's training. --fp16 applies only on a GPU.
fairseq is not needed. Its other generation and logging flags are accepted, and have no effect.

Unlike in Espresso, an ensemble averages its members, the output is in the json's order whatever the batches, and no
utterance is left out for its length. A chunk width that the subsampling does not divide is refused, since the frames
would drift.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.acoustic.arguments import model_files
from espresso_ext.acoustic.chunks import Chunking, add_chunk_options
from espresso_ext.acoustic.statistics import PRIOR_FLOOR, read_cmvn
from espresso_ext.kaldi.matrices import Wspecifier
from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.values import number

_IGNORED = """user-dir seed log-format log-interval log-file tensorboard-logdir wandb-project num-workers
data-buffer-size required-batch-size-multiple max-source-positions max-target-positions initial-state-prior-file
state-prior-update-interval state-prior-update-smoothing upsample-primary num-batch-buckets criterion-name criterion
dict non-lang-syms wer-output-filter valid-subset train-subset results-path beam distributed-world-size
specaugment-config"""
_IGNORED_SWITCHES = "skip-invalid-size-inputs-valid-test no-progress-bar quiet"


def parse_args() -> argparse.Namespace:
    parser = cli.Parser(__doc__, drop_in=True)
    parser.add_argument("data", type=Path, help="the folder of the json files")
    parser.add_argument("--path", type=model_files, required=True, help="a checkpoint, or a:b for an ensemble")
    parser.add_argument("--task", choices=["speech_recognition_hybrid"], help="the only task that is supported")
    parser.add_argument("--gen-subset", default="test", help="the split")
    parser.add_argument("--max-tokens", type=cli.positive, default=12_000, help="the most input frames in a batch")
    parser.add_argument("--batch-size", "--max-sentences", type=cli.positive, help="the most utterances in a batch")
    parser.add_argument("--state-prior-file", type=Path, help="a Kaldi vector to use in place of the models' prior")
    parser.add_argument("--state-prior-floor", type=number(1e-300, 1), default=PRIOR_FLOOR, help="the smallest prior")
    parser.add_argument("--apply-log-softmax", action="store_true", help="for models trained by cross-entropy")
    parser.add_argument("--fp16", "--memory-efficient-fp16", action="store_true", help="half precision, on a GPU")
    parser.add_argument("--cpu", action="store_true", help="use the processor even if there is a GPU")
    parser.add_argument("--num-shards", type=cli.positive, default=1, help="parts to cut the utterances into")
    parser.add_argument("--shard-id", type=int, default=0, help="the part to write, counted from 0")
    parser.add_argument("--model-overrides", default="{}", help="a dict of the model's settings to change")
    parser.add_argument("--num-targets", type=cli.positive, help="only checked against the checkpoint")
    parser.add_argument("--feat-in-channels", type=cli.positive, help="only checked against the checkpoint")
    parser.add_argument("--global-cmvn-stats-path", type=Path, help="an .npz file with the features' mean and std")
    add_chunk_options(parser)
    for names, action in ((_IGNORED, "store"), (_IGNORED_SWITCHES, "store_true")):
        for name in names.split():
            parser.add_argument(f"--{name}", action=action, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    from espresso_ext.acoustic.posteriors import differences, dump_posteriors, open_ensemble

    ensemble, inputs = open_ensemble(args.path, args.data / f"{args.gen_subset}.json", args.model_overrides, False)
    cmvn = read_cmvn(args.global_cmvn_stats_path, inputs.width) if args.global_cmvn_stats_path else None
    models = [replace(model, chunking=Chunking.of(vars(args)), cmvn=cmvn) for model in ensemble.models]
    for file, trained, used in zip(args.path, ensemble.models, models, strict=True):
        used.chunking.check_stride(used.network.stride)
        for message in differences(trained, used, vars(args)):
            warn(f"{file} {message}.")
    ensemble = replace(ensemble, models=models, log_softmax=args.apply_log_softmax)
    ensemble = ensemble.with_prior(args.state_prior_file, args.state_prior_floor)
    options = {
        "precision": "fp16" if args.fp16 else "fp32",
        "max_tokens": args.max_tokens,
        "batch_size": args.batch_size,
    }
    line = dump_posteriors(
        ensemble, inputs, Wspecifier("ark:-"), args.shard_id, args.num_shards, "cpu" if args.cpu else "auto", **options
    )
    if os.environ.get("LOGLEVEL", "INFO").upper() in ("INFO", "DEBUG"):
        print(line, file=sys.stderr)


if __name__ == "__main__":
    cli.run(main)
