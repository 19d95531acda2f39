"""What the scripts in steps/ and utils/ share: their options and how they end."""

import argparse
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from espresso_ext.errors import EspressoError, say

Settings = TypeVar("Settings")
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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
        self.add_argument("--device", type=_device, default="auto", help="auto, cpu, cuda or cuda:N")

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


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def above_zero(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)


def from_zero(text: str) -> float:
    return 0.0 if float(text) == 0 else above_zero(text)


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to below 1, not {text!r}")
    return float(text)


def natural(text: str) -> int:
    return 0 if text == "0" else positive(text)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "1")


def one_of(*names: str) -> Callable[[str], str]:
    """In any letter case."""

    def parse(text: str) -> str:
        for name in names:
            if name.lower() == text.lower():
                return name
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(names)}, not {text!r}")

    return parse


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"expected auto, cpu, cuda or cuda:N, not {text!r}")
    return text


def fill(settings: type[Settings], args: argparse.Namespace) -> Settings:
    """A dataclass, from the options that have its fields' names."""
    return settings(**{name: getattr(args, name) for name in settings.__annotations__})


def run(main: Callable[[], object]) -> None:
    """Run a script's main function, turning what the user can mend into a message and an exit status."""
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _interrupt)
    try:
        main()
    except (EspressoError, OSError) as error:
        report(error)
        sys.exit(1)
    except KeyboardInterrupt:
        say("error", "interrupted. Run the same command again to resume.")
        sys.exit(130)


def _interrupt(*_: object) -> None:
    """Once only: Ctrl-C reaches a process from the terminal and again from its parent, and must let it clean up."""
    for number in _STOPS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def report(error: BaseException) -> bool:
    """Say what went wrong, if the user can mend it."""
    if isinstance(error, EspressoError):
        say("error", error)
    elif isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        say("error", f"{where}{error.strerror or error}.\nCheck the path, its permissions and the free disk space.")
    return isinstance(error, EspressoError | OSError)
