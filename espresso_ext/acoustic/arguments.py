"""Command-line arguments that the steps which run a trained model share."""

import argparse
import os
from pathlib import Path

from espresso_ext.runtime.values import frame_shift


def model_files(names: str) -> list[Path]:
    """The files of a model argument. `a:b` is an ensemble, and a folder stands for its final.pt.

    A path may itself contain colons, so each member is the longest run of pieces that exists.
    """
    pieces, paths = names.split(":"), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if os.path.exists(":".join(pieces[:n]))), 1)  # noqa: PTH110
        if not pieces[0] and count == 1:
            raise argparse.ArgumentTypeError(f"expected a model, or models joined by colons, not {names!r}")
        paths.append(Path(":".join(pieces[:count])))
        pieces = pieces[count:]
    return [path / "final.pt" if path.is_dir() else path for path in paths]


def add_posterior_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state-prior-file", type=Path, help="a Kaldi vector to use in place of the models' prior")
    parser.add_argument(
        "--frame-shift",
        type=frame_shift,
        help="for another tool's inputs: seconds, as 0.08 or 1/75; the model's by default",
    )
    parser.add_argument(
        "--precision",
        choices=["fp32", "bf16", "fp16", "int8"],
        default="fp32",
        help="the precision of the network's matrix products; fp16 is for GPUs",
    )
