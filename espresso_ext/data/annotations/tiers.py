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
    participant: str | None = None
    """Who speaks, where the file says so apart from the name: ELAN's participant, or a subtitle's voice."""
    parent: str | None = None
    """The tier on which this one depends, in ELAN."""
    kind: str = ""
    """ELAN's tier type, such as `translation`."""
