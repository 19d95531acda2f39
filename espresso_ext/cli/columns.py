"""The options that name a corpus's columns, and the way from a step's arguments to a dataset of shards."""

import argparse
import re
from pathlib import Path

from espresso_ext.cli.parser import Parser
from espresso_ext.importing.columns import COLUMNS
from espresso_ext.importing.entries import Reading
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.runtime.errors import EspressoError

DATASET_HELP = "Parquet files, WebDataset tars or lhotse Shar, by name, folder, glob or brace pattern"


def add_column_options(parser: Parser) -> None:
    for role, usual in COLUMNS.items():
        parser.add_argument(
            f"--{role}-column", metavar="NAME", help=f"by default, one of: {', '.join(re.split('[ ,]', usual))}"
        )
    parser.add_argument("--ignore-columns", default="", metavar="A,B", help="columns that must not be used")
    parser.add_argument("--audio-dir", type=Path, help="the folder where the corpus's relative paths start")
    parser.add_argument(
        "--skip-bad", action="store_true", help="go on without bad entries, and list them in left_out.txt"
    )


def column_options(args: argparse.Namespace) -> Reading:
    columns = {role: name for role in COLUMNS if (name := getattr(args, f"{role}_column"))}
    return Reading(columns, args.audio_dir, list(filter(None, args.ignore_columns.split(","))))


def find_dataset(paths: list[Path], args: argparse.Namespace) -> Dataset | None:
    """The dataset at `paths`, or None. The options of `add_column_options` are refused for anything else."""
    reading = column_options(args)
    dataset = Dataset.find(paths, reading, args.skip_bad)
    if not dataset and (args.skip_bad or reading.columns or reading.ignore_columns or reading.audio_dir):
        raise EspressoError(
            f"{paths[0]} is not Parquet, WebDataset or Shar, so --skip-bad and the columns' options do not apply.",
            "Give them to import_data.py, and give this step the data dir that it makes.",
        )
    return dataset
