#!/usr/bin/env python3
"""Time dump_features.py on several layers in one pass and on the deepest alone. See egs/an4/RESULTS.md."""

import tempfile
from pathlib import Path

from growth import cost

from espresso_ext import cli


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--layer", default="5,7,9,11", help="layers separated by commas, the deepest last")
    parser.add_argument("--rounds", type=cli.positive, default=2, help="the number of runs of each")
    parser.add_argument("data_dir", type=Path, help="such as egs/an4/data/dev")
    args = parser.parse_args()
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as folder:
            step = ["steps/dump_features.py", str(args.data_dir.absolute())]
            alone, _ = cost([*step, "alone", "--layer", args.layer.split(",")[-1]], Path(folder))
            together, _ = cost([*step, "{layer}", "--layer", args.layer], Path(folder))
        print(
            f"processor seconds: {alone:.1f} alone, {together:.1f} together, or {together / alone:.2f} times",
            flush=True,
        )


if __name__ == "__main__":
    cli.run(main)
