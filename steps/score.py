#!/usr/bin/env python3
"""Choose the LM weight and insertion penalty on dev, score test with them, and print its WER in Kaldi's form."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.acoustic.objectives import OBJECTIVES, stored_objective
from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.ownership import publish_lines
from espresso_ext.runtime.reads import untraced
from espresso_ext.runtime.values import number, whole_number
from espresso_ext.scoring.comparison import read_scores, results_table, same_references
from espresso_ext.scoring.score import RULES, Decoded, score

MAX_WEIGHT = 1000
MAX_GRID = 10_000
"""Every pair of an LM weight and a penalty costs a pass over the dev lattices."""


def penalties(text: str) -> list[float]:
    return sorted(set(map(number(-MAX_WEIGHT, MAX_WEIGHT), text.split(","))))


def main() -> None:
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
    parser.add_argument("--baseline", type=Path, help="an earlier output of this step, to show beside the result")
    parser.add_argument("--command", help="the command that made this system; the report shows it")
    parser.add_cmd()
    for name in ("dev_data_dir", "dev_decode_dir", "test_data_dir", "test_decode_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    dev = Decoded.open(args.dev_data_dir, args.dev_decode_dir, args.rules)
    test = Decoded.open(args.test_data_dir, args.test_decode_dir, args.rules)
    args.max_lmwt = args.max_lmwt or stored_objective(dev.lattices.facts, args.dev_decode_dir).max_lm_weight
    lm_weights = range(args.min_lmwt, args.max_lmwt + 1)
    if not lm_weights:
        parser.error(f"--min-lmwt is above --max-lmwt, which is {args.max_lmwt}")
    if (pairs := len(lm_weights) * len(args.word_ins_penalty)) > MAX_GRID:
        parser.error(f"the LM weights and penalties make {pairs:,} pairs, and the limit is {MAX_GRID:,}")
    if args.baseline:
        with untraced():  # The baseline is only shown beside the scores. They do not depend on it.
            read_scores(args.baseline)
    result = score(dev, test, args.out_dir, lm_weights, args.word_ins_penalty, Jobs(args.cmd))
    if args.command:
        publish_lines(args.out_dir / "command.txt", [args.command], editable=False)
    table = results_table([args.baseline, args.out_dir] if args.baseline else [args.out_dir])
    is_comparable = args.baseline and same_references(args.baseline, args.out_dir)
    if is_comparable and result["dev"]["wer"] > read_scores(args.baseline)["dev"]["wer"]:
        warn(
            "on dev, this model is worse than the baseline. It may need more audio, "
            "another --layer, or an --encoder that has heard this language."
        )
    print(table)


if __name__ == "__main__":
    cli.run(main)
