#!/usr/bin/env python3
"""Sort a data dir's tables in place, and keep the utterances that all of them have.

The old tables are copied to .backup/. No audio is opened: to leave out bad recordings too, run
import_data.py --skip-bad on the data dir.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.tools.mending import fix_data_dir


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    print(f"{args.data_dir}: {fix_data_dir(args.data_dir)}")


if __name__ == "__main__":
    cli.run(main)
