"""The `espresso-ext` command, and what the scripts in steps/ and utils/ share."""

from espresso_ext.cli.parser import Parser, fill
from espresso_ext.cli.sets import run
from espresso_ext.runtime.values import above_zero, boolean, from_zero, natural, one_of, positive, share

__all__ = [
    "Parser",
    "above_zero",
    "boolean",
    "fill",
    "from_zero",
    "natural",
    "one_of",
    "positive",
    "run",
    "share",
]
