#!/usr/bin/env python3
"""Measure tokens, ours or another tool's, and write <out_dir>/measures.json.

Each option adds the measures that need it:

always                    bit rates, codebook use and perplexity
--alignments              phone purity, cluster purity, PNMI, and a linear probe of the phones
--data-dir                how much they reveal about the speaker
--quantizer, --features   the reconstruction error
--quantizer, --data-dir   their stability under added noise; for another tool's tokens, --noisy
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import frame_shift
from espresso_ext.stores.describing import describe
from espresso_ext.stores.opening import open_any, open_features
from espresso_ext.token_metrics.measure import MeasureInputs, measure_tokens


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_alignments(required=False)
    parser.add_argument("--data-dir", type=Path, help="the data dir of the tokens' utterances")
    parser.add_argument("--quantizer", type=Path, help="the quantizer that made the tokens")
    parser.add_argument("--features", type=Path, help="the features that the tokens were made from")
    parser.add_argument("--noisy", type=Path, help="tokens of the same utterances with noise added")
    parser.add_argument(
        "--snr", type=cli.from_zero, default=20.0, help="the signal-to-noise ratio of the added white noise, in dB"
    )
    parser.add_argument("--codebook-size", type=cli.positive, help="for another tool's tokens (the highest code + 1)")
    parser.add_argument("--frame-shift", type=frame_shift, help="for another tool's tokens: 0.08, or 1/75 (0.02)")
    parser.add_device()
    parser.add_cmd()
    parser.add_argument("tokens", type=Path, help="stage 5's folder, .km, .txt, .npy, .ark, RepCodec's tokens, or cuts")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    args.tokens = describe(open_any(args.tokens, "the tokens", 5), args.frame_shift, args.codebook_size)
    args.noisy = args.noisy and open_any(args.noisy, "the tokens", 5)
    args.phones = args.alignments and Phones(args.alignments, args.gmm)
    args.data = args.data_dir and DataDir(args.data_dir)
    args.quantizer = args.quantizer and SavedQuantizer(args.quantizer)
    args.features = args.features and open_features(args.features)
    measure_tokens(cli.fill(MeasureInputs, args), args.out_dir, args.device, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
