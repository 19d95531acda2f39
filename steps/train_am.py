#!/usr/bin/env python3
"""Train an acoustic model on tokens or features with fairseq, and export it as <out_dir>/final.pt.

The inputs are a store, or lhotse cuts, which are read through the data module. The targets depend on the objective.
Cross-entropy takes alignments: align.py's output, or an ali dir of your own Kaldi recipe. LF-MMI takes the graphs of
make_numerators.py, and CTC the data dir with the transcripts. An interrupted run resumes from its last checkpoint.

Another tool's tokens need --frame-shift. They may have any rate, and are brought to 20 ms in front of the network.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.acoustic.targets import TARGETS
from espresso_ext.recognition.packing import find_recognizer, member_name
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.training.options import add_training_options, settings_from
from espresso_ext.training.settings import Extras
from espresso_ext.training.train import switch_to_fairseq, train_am


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    add_training_options(parser)
    parser.add_device()
    parser.add_cmd()
    for name in ("train_inputs", "train_targets", "dev_inputs", "dev_targets", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    settings = settings_from(args)
    switch_to_fairseq()
    kind = TARGETS[settings.objective.targets]
    train = kind.open(args.train_inputs, args.train_targets, settings.frame_shift, settings.codebook_size)
    dev = kind.open(args.dev_inputs, args.dev_targets, settings.frame_shift, train.unnamed_codebook_size)
    if args.teacher:
        train.add_teacher(args.teacher)
    extras = Extras(args.quantizer, args.codebooks, args.noise, args.init and model_file(args.init))
    train_am(train, dev, extras, args.out_dir, settings, args.device, Jobs(args.cmd))


def model_file(name: str) -> Path:
    return (Path(name) if Path(name).is_file() else find_recognizer(name) / member_name(1)).absolute()


if __name__ == "__main__":
    cli.run(main)
