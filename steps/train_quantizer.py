#!/usr/bin/env python3
"""Train a quantizer on a feature store, in bounded memory, and report its error."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.quantizers.kinds import KINDS, MAX_CODEBOOK_SIZE, MAX_CODEBOOKS
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.quantizers.train import train_quantizer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import flag
from espresso_ext.stores.opening import open_features


def main(argv: list[str] | None = None) -> None:
    kinds = (
        f"  {name:<10}{kind.description} ({kind.num_codebooks} x {kind.codebook_size})" for name, kind in KINDS.items()
    )
    parser = cli.Parser("\n".join([f"{__doc__}\n", "The types, with their default codebooks x codes:", *kinds]))
    parser.add_argument("--type", choices=KINDS, default="kmeans", help="the kind of quantizer")
    parser.add_argument("--codebook-size", type=cli.positive, help=f"codes in a codebook, up to {MAX_CODEBOOK_SIZE}")
    parser.add_argument(
        "--num-codebooks", type=cli.positive, help=f"codes for each frame and layer, up to {MAX_CODEBOOKS} in all"
    )
    parser.add_argument("--valid", type=Path, help="held-out features on which to measure the error")
    parser.add_argument("--max-memory", type=cli.positive, default=1024, help="megabytes for the sample of frames")
    options = {name: option for kind in KINDS.values() for name, option in kind.options.items()}
    for name, option in options.items():
        owners = ", ".join(each for each, kind in KINDS.items() if name in kind.options)
        parser.add_argument(flag(name), type=option.type, choices=option.choices, help=f"{owners}: {option.help}")
    parser.add_seed()
    parser.add_device()
    parser.add_cmd()
    parser.add_argument("features", type=Path, help="stage 3's folder, or another tool's .npy, .scp or cuts")
    parser.add_argument("out_dir", type=Path, help="the folder to write the quantizer to")
    args = parser.parse_args(argv)
    features, valid = open_features(args.features), open_features(args.valid) if args.valid else None
    given = {name: getattr(args, name) for name in options}
    settings = QuantizerSettings(args.type, args.num_codebooks, args.codebook_size, args.seed, args.max_memory, given)
    train_quantizer(features, valid, args.out_dir, settings, args.device, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
