#!/usr/bin/env python3
"""Make a data dir with slower and faster copies of each utterance, to train on."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tools.speed import perturb_speed
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import number


def speeds(text: str) -> list[float]:
    """Speeds are rounded as they are in the ids, so that no two copies share one."""
    return sorted({float(f"{number(0.5, 2)(each):g}") for each in text.split(",")})


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--speeds", type=speeds, default="0.9,1,1.1", help="speeds from 0.5 to 2, separated by commas")
    parser.add_jobs()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    perturb_speed(DataDir(args.data_dir), args.speeds, args.out_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
