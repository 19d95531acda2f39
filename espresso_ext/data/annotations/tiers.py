"""Tiers of timed labels, which every annotation format is read into and written from."""

from dataclasses import dataclass
from typing import NamedTuple

SUFFIXES = {"textgrid": ".TextGrid", "eaf": ".eaf", "srt": ".srt", "vtt": ".vtt"}
"""The file suffix of each format, by the format's name in --format."""


class Interval(NamedTuple):
    """A label with its start and end, in seconds from the start of the recording."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Tier:
    name: str
    intervals: list[Interval]
