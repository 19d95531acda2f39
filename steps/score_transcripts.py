#!/usr/bin/env python3
"""Score finished transcripts, such as the encoder's own, so that score.py --beside and the report can show them.

Numbers are spelt out, and case and punctuation do not count. The transcripts of each set are a folder of
transcribe_with_encoder.py, or any tool's file of `utterance words...` lines.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.runtime.errors import inform
from espresso_ext.runtime.output import discard
from espresso_ext.runtime.ownership import publish_lines
from espresso_ext.scoring.comparison import comparable_systems, results_table
from espresso_ext.scoring.rules import EQUIVALENTS_HELP, RULES, Rules
from espresso_ext.scoring.transcripts import STEP, Transcribed, has_transcripts, score_transcripts


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--rules", choices=RULES, default="none", help="a corpus's own scoring rules, as for score.py")
    parser.add_argument("--equivalents", type=Path, metavar="FILE", help=EQUIVALENTS_HELP)
    parser.add_argument(
        "--language",
        type=str.lower,
        help="the language of the numbers (default: that of transcribe_with_encoder.py, or else of the references)",
    )
    parser.add_argument("--command", help="the command that made these transcripts; the report shows it")
    for name in ("dev_data_dir", "dev_transcripts", "test_data_dir", "test_transcripts", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    if not any([has_transcripts(args.dev_transcripts), has_transcripts(args.test_transcripts)]):
        discard(args.out_dir, STEP)
        inform(f"{args.out_dir}: nothing to score, since the encoder cannot transcribe")
        return
    rules = Rules(args.rules, args.equivalents)
    dev = Transcribed.open(args.dev_data_dir, args.dev_transcripts, rules, args.language)
    test = Transcribed.open(args.test_data_dir, args.test_transcripts, rules, args.language)
    score_transcripts(dev, test, args.out_dir)
    if args.command:
        publish_lines(args.out_dir / "command.txt", [args.command], editable=False)
    print(results_table(comparable_systems([args.out_dir])))


if __name__ == "__main__":
    cli.run(main)
