"""The argument parser of the scripts in steps/ and utils/, with the options that several of them have."""

import argparse
import re
import sys
from pathlib import Path
from typing import NoReturn, TypeVar

from espresso_ext.runtime.errors import say
from espresso_ext.runtime.values import above_zero, device_name, natural, positive

Dataclass = TypeVar("Dataclass")


class _Help(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        return action.help if action.default is None or action.default is False else super()._get_help_string(action)


class Parser(argparse.ArgumentParser):
    def __init__(self, description: str | None, drop_in: bool = False) -> None:
        """A drop-in takes abbreviated flags, as its original does."""
        super().__init__(description=description, formatter_class=_Help, allow_abbrev=drop_in)

    def add_jobs(self) -> None:
        self.add_argument("--nj", type=positive, default=1, help="number of parallel jobs")
        self.add_cmd()

    def add_cmd(self) -> None:
        self.add_argument("--cmd", default="run.py", help="job launcher and its options, as Kaldi's $cmd")

    def add_seed(self) -> None:
        self.add_argument("--seed", type=natural, default=0, help="the seed of all random choices")

    def add_device(self) -> None:
        self.add_argument("--device", type=device_name, default="auto", help="auto, cpu, cuda or cuda:N")

    def add_chunks(self) -> None:
        self.add_argument("--chunk-width", type=positive, help="input frames in a chunk; whole utterances if not given")
        self.add_argument("--chunk-left-context", type=natural, default=0, help="frames before each chunk")
        self.add_argument("--chunk-right-context", type=natural, default=0, help="frames after each chunk")
        self.add_argument("--label-delay", type=int, default=0, help="frame t's label goes with input frame t + delay")

    def add_scoring(self) -> None:
        self.add_argument("--state-prior-file", type=Path, help="a Kaldi vector to use in place of the models' prior")
        self.add_argument(
            "--precision",
            choices=["fp32", "bf16", "fp16", "int8"],
            default="fp32",
            help="of the network's products; fp16 is for GPUs",
        )

    def add_whole(self, default: float) -> None:
        self.add_argument(
            "--whole-up-to",
            type=above_zero,
            default=default,
            metavar="SECONDS",
            help="a longer utterance is encoded in overlapping windows of up to 30 s",
        )

    def add_quantizer(self) -> None:
        self.add_argument("--beam", type=positive, help="of mvq's search, 8 if not given: larger is slower and better")
        self.add_argument("--config", type=Path, help="a RepCodec checkpoint's YAML, unless that lies beside it")
        self.add_argument(
            "quantizer", type=Path, help="stage 4's folder, or a file of HuBERT, wav2vec-U, icefall or RepCodec"
        )

    def parse_args(self) -> argparse.Namespace:  # type: ignore[override]
        """Takes --codebook_size for --codebook-size, as Kaldi's scripts do."""
        words = [re.sub(r"^--[\w-]+", lambda name: name[0].replace("_", "-"), word) for word in sys.argv[1:]]
        return super().parse_args(words)

    def error(self, message: str) -> NoReturn:
        say("error", f"{message}\nSee {self.prog} --help.")
        sys.exit(2)


def model_files(names: str) -> list[Path]:
    """`a:b` is an ensemble, and a folder stands for its final.pt."""
    paths = [Path(names)] if Path(names).exists() else map(Path, names.split(":"))
    return [path / "final.pt" if path.is_dir() else path for path in paths]


def fill(settings: type[Dataclass], args: argparse.Namespace) -> Dataclass:
    """A dataclass, from the options that have its fields' names."""
    return settings(**{name: getattr(args, name) for name in settings.__annotations__})
