"""Timed words as subtitles or as a TextGrid."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from more_itertools import split_when

from espresso_ext.data.text import join_words
from espresso_ext.importing.annotations.tiers import SUFFIXES, Interval, Tier
from espresso_ext.importing.annotations.writing import write_tiers
from espresso_ext.kaldi.ctm import Word

_MAX_PAUSE, _MAX_SECONDS, _LINE = 0.5, 7.0, 42  # The usual limits of a subtitle, which has two lines.
_PUNCTUATION, _OFF_CENTRE = 0.3, 0.02
"""In choosing where to cut, punctuation counts as so many seconds of pause, and each word from the middle against."""


def subtitles(words: list[Interval], max_pause: float = _MAX_PAUSE) -> Iterator[Interval]:
    """Join words, whose texts end with their own spaces, into subtitles. A long pause always ends one."""
    for run in split_when(words, lambda before, after: round(after.start - before.end, 3) >= max_pause):
        yield from _halved(run)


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
        cues = [cue for words in lane for cue in subtitles(words)]
        if file.suffix == SUFFIXES["textgrid"]:
            cues = [cue._replace(text=join_words(cue.text.split())) for cue in cues]
            bare = [word._replace(text=word.text.strip()) for words in lane for word in words]
            tiers += [Tier(f"utterances{ending}", cues), Tier(f"words{ending}", bare)]
        else:
            tiers.append(Tier(ending, cues))
    write_tiers(file, tiers, duration)


def _intervals(words: list[Word]) -> list[Interval]:
    """Rounded times can overlap by a hundredth of a second, so a word starts no earlier than the last one ends."""
    intervals: list[Interval] = []
    for word, following in pairwise([*words, *words[-1:]]):
        text = join_words([word.word, following.word]).removesuffix(following.word)
        start = max(word.start, intervals[-1].end if intervals else 0)
        intervals.append(Interval(start, max(word.end, round(start + 0.01, 2)), text))
    return intervals


def _halved(words: list[Interval]) -> Iterator[Interval]:
    """Cut words that are too much for one subtitle near their middle, at a pause or at punctuation."""
    count = len(words)
    if count == 1 or (words[-1].end - words[0].start <= _MAX_SECONDS and _lines(words)):
        yield Interval(words[0].start, words[-1].end, _lines(words) or _text(words))
        return

    def merit(cut: int) -> float:
        has_punctuation = unicodedata.category(words[cut - 1].text.rstrip()[-1]).startswith("P")
        pause = words[cut].start - words[cut - 1].end
        return pause + _PUNCTUATION * has_punctuation - _OFF_CENTRE * abs(cut - count / 2)

    cut = max(range(max(count // 4, 1), count - count // 4), key=merit)
    yield from _halved(words[:cut])
    yield from _halved(words[cut:])


def _lines(words: list[Interval]) -> str:
    """The words in one line, or in two of about the same width. It is empty if they do not fit."""
    if _width(whole := _text(words)) <= _LINE:
        return whole
    pairs = ((_text(words[:cut]), _text(words[cut:])) for cut in range(1, len(words)))
    lines = min(pairs, key=lambda pair: max(map(_width, pair)), default=(whole,))
    return "\n".join(lines) if max(map(_width, lines)) <= _LINE else ""


def _text(words: list[Interval]) -> str:
    return "".join(word.text for word in words).strip()


def _width(text: str) -> int:
    """A Chinese character is as wide as two letters, and a combining mark has no width."""
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text if unicodedata.category(each) != "Mn")
