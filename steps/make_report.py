#!/usr/bin/env python3
"""Write <out_dir>/report.html, which needs no other file, and its figures as report.json.

It compares every system that has been scored in a recipe's work dir, and looks closely at one.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.report.page import write_report
from espresso_ext.report.systems import System


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--system", type=Path, help="the score folder of that one; else the lowest dev WER's")
    parser.add_argument("work_dir", type=Path, help="the folder that holds data/ and exp/")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    print(f"{write_report(args.work_dir, args.system and System(args.system), None, None, args.out_dir)}: the report")


if __name__ == "__main__":
    cli.run(main)
