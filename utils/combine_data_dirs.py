#!/usr/bin/env python3
"""Join data dirs into one. The output comes last, as in every other step."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tools.combine import combine_data_dirs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("data_dirs", type=Path, nargs="+")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    combine_data_dirs(list(map(DataDir, args.data_dirs)), args.out_dir)


if __name__ == "__main__":
    cli.run(main)
