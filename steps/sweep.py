#!/usr/bin/env python3
"""Measure a sweep's settings, train the most promising, and print the command of the best on dev.

A recipe calls this when it is given lists, as in: run.sh --layer 5,7,9 --quantizer kmeans,mvq-2x256
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.recipe.sweep import Candidate, sweep
from espresso_ext.runtime.values import layers


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    for flag, values, meaning in (
        (
            "--setting",
            ("MEASURES", "SCORES", "COMMAND"),
            "a setting's folders and its run.sh line; give this once for each",
        ),
        ("--continuous", ("LAYER", "COMMAND"), "the run.sh line without a quantizer, once for each layer"),
    ):
        parser.add_argument(flag, nargs=len(values), metavar=values, action="append", required=True, help=meaning)
    parser.add_argument("--finalists", type=cli.natural, default=4, help="how many settings are trained")
    parser.add_argument("--max-bit-rate", type=cli.positive, help="the most bit/s of a setting that is trained")
    parser.add_argument("--nj", type=cli.positive, default=1, help="jobs at once, over all the settings")
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    settings = [Candidate(Path(measures), Path(scores), command) for measures, scores, command in args.setting]
    continuous = {layers(layer): command for layer, command in args.continuous}
    sweep(settings, continuous, args.finalists, args.max_bit_rate, args.nj, args.work_dir, args.out_dir)


if __name__ == "__main__":
    cli.run(main)
