#!/usr/bin/env python3
"""Choose the LM weight and insertion penalty on dev, score test with them, and print its WER in Kaldi's form."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import read_record
from espresso_ext.scoring.score import RULES, Decoded, results_table, score


def numbers(text: str) -> list[float]:
    return sorted({float(each) for each in text.split(",")})


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--min-lmwt", type=cli.positive, default=1, help="the lowest LM weight to try")
    parser.add_argument("--max-lmwt", type=cli.positive, help="the highest LM weight to try: 12, or 20 for LF-MMI")
    parser.add_argument(
        "--word-ins-penalty", type=numbers, default="-4,-2,-1,0,1,2,4,6", help="to try, as in --word-ins-penalty=-1,0"
    )
    parser.add_argument("--rules", choices=RULES, default="none", help="a corpus's own, for references and hypotheses")
    parser.add_argument("--baseline", type=Path, help="an earlier output of this step, to show beside the result")
    parser.add_argument("--command", help="what made this system, to keep as command.txt for the report")
    parser.add_cmd()
    for name in ("dev_data_dir", "dev_decode_dir", "test_data_dir", "test_decode_dir", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    dev = Decoded.open(args.dev_data_dir, args.dev_decode_dir, args.rules)
    test = Decoded.open(args.test_data_dir, args.test_decode_dir, args.rules)
    args.max_lmwt = args.max_lmwt or stored_objective(dev.lattices.facts, args.dev_decode_dir).max_lm_weight
    if args.min_lmwt > args.max_lmwt:
        parser.error("--min-lmwt is above --max-lmwt")
    result = score(
        dev, test, args.out_dir, range(args.min_lmwt, args.max_lmwt + 1), args.word_ins_penalty, Jobs(args.cmd)
    )
    if args.command:
        write_lines(args.out_dir / "command.txt", [args.command])
    table = results_table([args.baseline, args.out_dir] if args.baseline else [args.out_dir])
    if args.baseline and result["dev"]["wer"] > read_record(args.baseline)["result"]["dev"]["wer"]:
        warn(
            "on dev, this model is worse than the baseline. It may need more audio, "
            "another --layer, or an --encoder that has heard this language."
        )
    print(table)


if __name__ == "__main__":
    cli.run(main)
