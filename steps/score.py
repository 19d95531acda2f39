#!/usr/bin/env python3
"""Choose the LM weight and insertion penalty on dev, score test with them, and print its WER in Kaldi's form."""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.acoustic.objectives import OBJECTIVES, stored_objective
from espresso_ext.data.datadir import DataDir
from espresso_ext.runtime.errors import inform, warn
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import RECORD
from espresso_ext.runtime.ownership import publish_lines
from espresso_ext.runtime.values import number, whole_number
from espresso_ext.scoring.comparison import comparable_systems, read_scores, results_table
from espresso_ext.scoring.groups import GROUP_BY_HELP, Grouping
from espresso_ext.scoring.rules import EQUIVALENTS_HELP, RULES, Rules
from espresso_ext.scoring.score import Decoded, score
from espresso_ext.scoring.unknown import unknown_table

MAX_WEIGHT = 1000
MAX_GRID = 10_000
"""Every pair of an LM weight and a penalty costs a pass over the dev lattices."""


def penalties(text: str) -> list[float]:
    return sorted(set(map(number(-MAX_WEIGHT, MAX_WEIGHT), text.split(","))))


def other_systems(baseline: Path | None, optional: list[Path]) -> list[Path]:
    """The score dirs to show. Each is read now, so that a wrong one is refused before any work."""
    folders = [baseline] if baseline else []
    for folder in optional:
        if (folder / RECORD).exists():
            folders.append(folder)
        else:
            inform(f"{folder}: no scores, so the table has no row for it")
    for folder in folders:
        read_scores(folder)
    return folders


def main(argv: list[str] | None = None) -> None:
    parser, lm_weight = cli.Parser(__doc__), whole_number(1, MAX_WEIGHT)
    defaults = ", ".join(f"{each.max_lm_weight} for {each.title}" for each in OBJECTIVES.values())
    parser.add_argument("--min-lmwt", type=lm_weight, default=1, help="the lowest LM weight to try")
    parser.add_argument("--max-lmwt", type=lm_weight, help=f"the highest LM weight to try (default: {defaults})")
    parser.add_argument(
        "--word-ins-penalty",
        type=penalties,
        default="-4,-2,-1,0,1,2,4,6",
        help="the penalties to try, as in --word-ins-penalty=-1,0",
    )
    parser.add_argument(
        "--rules", choices=RULES, default="none", help="a corpus's own rules for which words are scored"
    )
    parser.add_argument("--equivalents", type=Path, metavar="FILE", help=EQUIVALENTS_HELP)
    parser.add_argument(
        "--train",
        type=Path,
        help="the training data dir, to tell whether dev and test have its speakers, audio and words",
    )
    parser.add_argument("--baseline", type=Path, help="an earlier output of this step, to show beside the result")
    parser.add_argument(
        "--beside",
        type=Path,
        action="append",
        metavar="SCORE_DIR",
        help="an output of this step or of score_transcripts.py, which gets a row if it exists; may be repeated",
    )
    parser.add_argument("--group-by", action="append", metavar="MAP", help=GROUP_BY_HELP)
    parser.add_argument("--command", help="the command that made this system; the report shows it")
    parser.add_cmd()
    for name in ("dev_data_dir", "dev_decode_dir", "test_data_dir", "test_decode_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    rules = Rules(args.rules, args.equivalents)
    dev = Decoded.open(args.dev_data_dir, args.dev_decode_dir, rules)
    test = Decoded.open(args.test_data_dir, args.test_decode_dir, rules)
    args.max_lmwt = args.max_lmwt or stored_objective(dev.lattices.facts, args.dev_decode_dir).max_lm_weight
    lm_weights = range(args.min_lmwt, args.max_lmwt + 1)
    if not lm_weights:
        parser.error(f"--min-lmwt is above --max-lmwt, which is {args.max_lmwt}")
    if (pairs := len(lm_weights) * len(args.word_ins_penalty)) > MAX_GRID:
        parser.error(f"the LM weights and penalties make {pairs:,} pairs, and the limit is {MAX_GRID:,}")
    others = other_systems(args.baseline, args.beside or [])
    groupings = [Grouping.open(name, {"dev": dev.data, "test": test.data}) for name in args.group_by or []]
    train = DataDir(args.train) if args.train else None
    result = score(dev, test, train, args.out_dir, lm_weights, args.word_ins_penalty, Jobs(args.cmd))
    if args.command:
        publish_lines(args.out_dir / "command.txt", [args.command], editable=False)
    systems = comparable_systems([*others, args.out_dir])
    if args.baseline in systems.values() and result["dev"]["wer"] > read_scores(args.baseline)["dev"]["wer"]:
        warn(
            "on dev, this model is worse than the baseline. It may need more audio, "
            "another --layer, or an --encoder that has heard this language."
        )
    if table := unknown_table(systems):
        print(table)
    print(results_table(systems, [grouping.table(systems) for grouping in groupings]))


if __name__ == "__main__":
    cli.run(main)
