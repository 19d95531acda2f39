"""Tiers of timed labels, which every annotation format is read into and written from."""

from collections.abc import Iterable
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


def labelled(intervals: Iterable[Interval]) -> list[Interval]:
    """The intervals that have a label, in the order of time, with single spaces between their words."""
    return sorted(Interval(start, end, " ".join(text.split())) for start, end, text in intervals if text.strip())


def joined(words: Iterable[Interval], max_pause: float, max_seconds: float) -> list[Interval]:
    """Join words into phrases. One ends at a pause, or before it would be too long."""
    phrases: list[Interval] = []
    for word in words:
        if phrases and 0 <= round(word.start - phrases[-1].end, 3) < max_pause:
            longer = Interval(phrases[-1].start, word.end, f"{phrases[-1].text} {word.text}")
            if longer.end - longer.start <= max_seconds:
                phrases[-1] = longer
                continue
        phrases.append(word)
    return phrases
