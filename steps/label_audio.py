#!/usr/bin/env python3
"""Transcribe a data dir's audio with a recognizer, and write a data dir on which to train.

Its ids start with `auto-`. The utterances that are not used are listed in <out_dir>/left_out.txt, with the reasons.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.recognition.labelling import MIN_CONFIDENCE, label_audio
from espresso_ext.recognition.packing import find_recognizer
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_held_out("leave out the audio that this set has, such as dev")
    parser.add_argument(
        "--min-confidence",
        type=cli.share,
        default=MIN_CONFIDENCE,
        help="keep the utterances whose words have at least this confidence, on average",
    )
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("recognizer", help="its folder or its hub name")
    parser.add_argument("data_dir", type=Path, help="utterances of at most 20 s, as segment_recordings.py cuts them")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    recognizer, data, jobs = find_recognizer(args.recognizer), DataDir(args.data_dir), Jobs(args.cmd, args.nj)
    held_out = [DataDir(folder) for folder in args.held_out]
    label_audio(recognizer, data, held_out, args.min_confidence, args.device, args.out_dir, jobs)


if __name__ == "__main__":
    cli.run(main)
