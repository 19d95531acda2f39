#!/usr/bin/env python3
"""Write <out_dir>/report.html, which needs no other file, and its figures as report.json.

It shows one system in detail, and compares it with all in the work dir that were scored on the same references.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.report.page import write_report
from espresso_ext.report.systems import System
from espresso_ext.scoring.groups import GROUP_BY_HELP


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--system", type=Path, help="the score folder of the system to show in detail (the best on dev)"
    )
    parser.add_argument("--group-by", action="append", metavar="MAP", help=GROUP_BY_HELP)
    parser.add_argument("work_dir", type=Path, help="the folder that holds data/ and exp/")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    focus = args.system and System(args.system)
    page, _ = write_report(args.work_dir, focus, None, None, args.out_dir, args.group_by or [])
    print(f"{page}: the report")


if __name__ == "__main__":
    cli.run(main)
