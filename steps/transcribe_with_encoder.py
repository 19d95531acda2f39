#!/usr/bin/env python3
"""Write <out_dir>/text with the encoder's own transcripts: those of its CTC head, or of Whisper's decoder.

They need no training, and score_transcripts.py scores them. For an encoder that cannot transcribe, this says so and
succeeds.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import PRECISIONS
from espresso_ext.recognition.encoder_heads.step import transcribe_with_encoder
from espresso_ext.runtime.jobs import Jobs


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--encoder", default="facebook/wav2vec2-base-960h", help="a hub name or a folder")
    parser.add_argument(
        "--language", type=str.lower, help="a code such as en; without it, Whisper guesses for each utterance"
    )
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="the encoder's; int8 is the fastest on a processor"
    )
    parser.add_device()
    parser.add_jobs()
    parser.add_argument("data_dir", type=Path, help="a Kaldi data dir; wav.scp is enough")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    data, checkpoint, jobs = DataDir(args.data_dir), Checkpoint.open(args.encoder), Jobs(args.cmd, args.nj)
    transcribe_with_encoder(data, checkpoint, args.language, args.precision, args.device, args.out_dir, jobs)


if __name__ == "__main__":
    cli.run(main)
