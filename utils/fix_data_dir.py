#!/usr/bin/env python3
"""Sort a data dir's tables in place, and keep the utterances that all of them have.

The old tables are copied to .backup/. The audio is not checked: to leave out bad recordings too, run
import_data.py --skip-bad on the data dir.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.held_out.recordings import held_out_copies
from espresso_ext.data.tools.fix import fix_data_dir


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_held_out("also leave out the utterances that have audio of this data dir")
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args(argv)
    copies = held_out_copies(DataDir(args.data_dir), list(map(DataDir, args.held_out))) if args.held_out else {}
    print(f"{args.data_dir}: {fix_data_dir(args.data_dir, copies)}")


if __name__ == "__main__":
    cli.run(main)
