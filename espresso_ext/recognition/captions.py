"""Recognized words as subtitles or as a TextGrid."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from espresso_ext.data.text import join_words
from espresso_ext.importing.annotations.tiers import SUFFIXES, Interval, Tier, joined
from espresso_ext.importing.annotations.writing import write_tiers
from espresso_ext.kaldi.ctm import Word

_MAX_PAUSE, _MAX_SECONDS, _LINE = 0.5, 7.0, 42  # The usual limits of a subtitle, which has two lines.


def write_captions(file: Path, utterances: Iterable[list[Word]], duration: float) -> None:
    """Write one recording's words in the format of the file's suffix.

    A TextGrid has the tiers `utterances` and `words`. Utterances that overlap an earlier one go to
    `utterances 2` and `words 2`, and so on.
    """
    lanes: list[list[list[Interval]]] = [[]]
    for words in sorted(filter(None, map(_intervals, utterances))):
        lane = next((lane for lane in lanes if not lane or lane[-1][-1].end <= words[0].start), None)
        if lane is None:
            lanes.append(lane := [])
        lane.append(words)
    tiers = []
    for number, lane in enumerate(lanes, 1):
        ending = f" {number}" if number > 1 else ""
        cues = [cue for words in lane for cue in joined(words, _MAX_PAUSE, _MAX_SECONDS, _fits_two_lines)]
        if file.suffix == SUFFIXES["textgrid"]:
            cues = [cue._replace(text=join_words(cue.text.split())) for cue in cues]
            tiers += [Tier(f"utterances{ending}", cues), Tier(f"words{ending}", [w for words in lane for w in words])]
        else:
            tiers.append(Tier(ending, [cue._replace(text="\n".join(_lines(cue.text))) for cue in cues]))
    write_tiers(file, tiers, duration)


def _intervals(words: list[Word]) -> list[Interval]:
    """Rounded times can overlap by a hundredth of a second, so a word starts no earlier than the last one ends."""
    intervals: list[Interval] = []
    for word in words:
        start = max(word.start, intervals[-1].end if intervals else 0)
        intervals.append(Interval(start, max(word.end, round(start + 0.01, 2)), word.word))
    return intervals


def _lines(text: str) -> list[str]:
    """A character of a script without spaces counts twice, as it is twice as wide."""
    lines = textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False)
    return [join_words(line.split()) for line in lines]


def _fits_two_lines(text: str) -> bool:
    return len(_lines(text)) <= 2
