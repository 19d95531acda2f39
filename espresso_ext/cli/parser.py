"""The argument parser of the scripts in steps/ and utils/, with the options that several of them have."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from espresso_ext.cli.sets import SETS_HELP
from espresso_ext.compute.gpus import check_device
from espresso_ext.runtime.errors import say
from espresso_ext.runtime.values import above_zero, device_name, natural, number, positive, whole_number

Dataclass = TypeVar("Dataclass")


class _Help(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        return action.help if action.default is None or action.default is False else super()._get_help_string(action)


class _StoreOnce(argparse.Action):
    """Refuse a second file for an option that takes one, where argparse would silently drop the first."""

    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if flag and isinstance(value, Path) and getattr(args, self.dest) not in (self.default, value):
            parser.error(f"{flag} is given twice, and takes only one path")
        setattr(args, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, description: str | None, drop_in: bool = False) -> None:
        """A drop-in replacement of another tool's script accepts abbreviated flags, as the original does."""
        super().__init__(description=description, formatter_class=_Help, allow_abbrev=drop_in)
        if not drop_in:
            self.register("action", None, _StoreOnce)
            self.add_argument("--sets", metavar="NAMES", help=SETS_HELP)

    def add_jobs(self) -> None:
        self.add_argument("--nj", type=positive, default=1, help="number of parallel jobs")
        self.add_cmd()

    def add_cmd(self) -> None:
        self.add_argument("--cmd", default="run.py", help="job launcher and its options, as Kaldi's $cmd")

    def add_seed(self) -> None:
        self.add_argument("--seed", type=natural, default=0, help="the seed of all random choices")

    def add_device(self) -> None:
        self.add_argument("--device", type=device_name, default="auto", help="auto, cpu, cuda or cuda:N")

    def add_whole(self, default: float) -> None:
        self.add_argument(
            "--whole-up-to",
            type=above_zero,
            default=default,
            metavar="SECONDS",
            help="a longer utterance is encoded in overlapping windows of up to 30 s",
        )

    def add_quantizer(self) -> None:
        self.add_argument("--beam", type=positive, help="the beam of MVQ's search (8); larger is slower and better")
        self.add_argument(
            "--duration-penalty", type=float, help="k-means: a cost for each change of code, such as 1, for longer runs"
        )
        self.add_argument("--config", type=Path, help="a RepCodec checkpoint's YAML config, if it is not beside it")
        self.add_argument(
            "quantizer", type=Path, help="stage 4's folder, or a file of HuBERT, wav2vec-U, icefall or RepCodec"
        )

    def add_held_out(self, meaning: str) -> None:
        self.add_argument(
            "--held-out", type=Path, action="append", default=[], metavar="DATA_DIR", help=f"{meaning}; may be repeated"
        )

    def add_rescoring(self) -> None:
        self.add_held_out("dev or test, whose transcripts must be in neither the examples nor an ARPA LM")
        self.add_argument(
            "--examples", type=Path, help="train's data dir: a neural LM reads some of its transcripts first"
        )
        self.add_argument(
            "--nbest", type=whole_number(1, 10_000), default=30, help="hypotheses that a neural LM scores"
        )
        self.add_argument(
            "--margin",
            type=number(0, 1000),
            default=5.0,
            help="and only those that cost at most this more than the best",
        )
        self.add_argument("--neural-weight", type=number(0.01, 1), default=0.7, help="its share of the LM score")
        self.add_device()

    def add_alignments(self, required: bool) -> None:
        self.add_argument(
            "--alignments",
            type=Path,
            required=required,
            help="align.py's or Kaldi's folder, or `utterance phone...` at 10 ms",
        )
        self.add_argument(
            "--gmm", type=Path, help="the folder of the GMM that made the alignments, if it is not near them"
        )

    def add_dry_run(self) -> None:
        self.add_argument("--dry-run", action="store_true", help="print the steps' commands, and run none")

    def parse_args(self, argv: list[str] | None = None) -> argparse.Namespace:  # type: ignore[override]
        """Parse `argv`, or else the command line. As in Kaldi's scripts, --codebook_size stands for --codebook-size."""
        words = sys.argv[1:] if argv is None else argv
        args = super().parse_args(
            [re.sub(r"^--[\w-]+", lambda name: name[0].replace("_", "-"), each) for each in words]
        )
        if vars(args).pop("sets", None) is not None:  # `cli.run` has removed it for a main that takes the arguments.
            self.error("--sets needs a script with `def main(argv)` and `parser.parse_args(argv)`")
        if isinstance(getattr(args, "device", None), str):
            check_device(args.device, remote=not runs_here(getattr(args, "cmd", "run.py")))
        return args

    def error(self, message: str) -> NoReturn:
        say("error", f"{message}\nSee {self.prog} --help.")
        sys.exit(2)


def runs_here(launcher: str) -> bool:
    """Whether a job launcher runs its jobs on this machine, rather than through a queue."""
    return re.match(r"\s*(\S*/)?run\.p[yl]\b", launcher) is not None


def fill(settings: type[Dataclass], args: argparse.Namespace) -> Dataclass:
    """Make a dataclass from the parsed options that have the same names as its fields."""
    return settings(**{name: getattr(args, name) for name in settings.__annotations__})
