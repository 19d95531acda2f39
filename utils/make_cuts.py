#!/usr/bin/env python3
"""Write lhotse cuts of some data dirs, as <out_dir>/cuts_<name>.jsonl.gz, for the data module and train_am.py."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.manifests import make_cuts


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--musan-dir", type=Path, help="also write cuts_musan.jsonl.gz, the noise in this MUSAN folder")
    parser.add_argument("data_dirs", type=Path, nargs="+")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    make_cuts(list(map(DataDir, args.data_dirs)), args.musan_dir, args.out_dir)


if __name__ == "__main__":
    cli.run(main)
