#!/usr/bin/env python3
"""Split a data dir into <out_dir>/{train,dev,test}, or with --parts into <out_dir>/{1,2...}.

The sets in its utt2split are kept. Any that it lacks are held out by speaker where there are four or more, or else by
recording, or else by utterance.
"""

import shutil
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tools.parts import write_parts
from espresso_ext.data.tools.splits import SETS, choose_sets, job_parts
from espresso_ext.runtime.output import is_step


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--held-out", type=cli.share, default=0.1, help="the share for dev, and for test, up to 5 hours"
    )
    parser.add_argument("--parts", type=cli.positive, help="this many parts of about equal duration, by speaker")
    parser.add_argument("--per-utt", action="store_true", help="with --parts, a speaker may be in several")
    parser.add_seed()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    if args.held_out > 0.4:
        parser.error("--held-out takes at most 0.4, since dev and test each get that share")
    data = DataDir(args.data_dir)
    if args.parts:
        by_speaker = not args.per_utt and (data.path / "utt2spk").exists()
        write_parts(data, job_parts(data, args.parts, by_speaker), args.out_dir)
    else:
        sets, how = choose_sets(data, args.held_out, args.seed)
        print(f"{args.data_dir}: {how}")
        write_parts(data, sets, args.out_dir)
        for folder in (args.out_dir / name for name in SETS if name not in sets):
            if is_step(folder):  # From another corpus.
                shutil.rmtree(folder)


if __name__ == "__main__":
    cli.run(main)
