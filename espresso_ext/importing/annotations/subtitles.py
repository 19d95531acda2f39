"""Reading SRT and WebVTT: what is said in each cue, and by whom."""

import html
import re
from collections import defaultdict
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from espresso_ext.importing.annotations.labels import split_labels
from espresso_ext.importing.annotations.tiers import Interval, Tier
from espresso_ext.runtime.errors import EspressoError

_TIME = r"(?:(\d+):)?(\d\d?):(\d\d?)(?:[.,](\d+)|:(\d{3}))?"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_EXACT_TIMES = re.compile(r"-?\d+:\d+(?::\d+|[.,]\d)[\d:.,]*\s*(?:-->|\W+\d+:\d+[.,:]\d[\d:.,]*$)")
_STARTS_AS_TIMING = re.compile(r"[-\d:.,\s]*-->|-?\d+:[\d:.,]*(?:[\W\d]*$|\W+\d+:\d+[.,:]\d)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_RUBY = re.compile(r"(?is)<(r[tp])(?:[.\s][^<>]*)?>.*?(?:</\1>|(?=</ruby>|<r[tpb]>)|$)")
"""The reading that is shown above a word. Its closing tag is optional."""
_MARKUP = re.compile(
    r"(?i)</?(?:[bciusv]|em|strong|font|lang|ruby|rb|span)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}|\u2060"
)
_SOUND = re.compile(r"^([-\s]*)\(([^()]*)\)")  # Such as `(laughs)`, at the start of a line.
_FEWEST_FOR_A_PATTERN = 3
_NO_PAUSE = 0.1  # Seconds. Subtitles that replace each other are often a frame or two apart.


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    voices: frozenset[str]
    highlight: tuple[int, ...]
    """For each tag within the text, the number of characters before it."""


def subtitle_tiers(file: Path, text: str) -> list[Tier]:
    """A tier for each voice, and one with an empty name for the cues that have no voice or several."""
    cues = _unrolled(_without_growing(_without_highlighting(_cues(file, text))))
    intervals = defaultdict(list)
    for cue, lines in zip(cues, split_labels([cue.lines for cue in cues]), strict=True):
        voices = cue.voices | {name for name, _ in lines if name}
        if said := " ".join(_SOUND.sub(r"\1[\2]", line) for _, line in lines).strip():
            intervals[min(voices) if len(voices) == 1 else ""].append(Interval(cue.start, cue.end, said))
    return [Tier(voice, sorted(found), voice or None) for voice, found in intervals.items()]


def _cues(file: Path, text: str) -> list[_Cue]:
    """The library pysubs2 is not used, because it takes WebVTT's comments and cue ids, and damaged times, for text."""
    lines = [line.strip() for line in text.split("\n")]
    places = [place for place in range(len(lines)) if _is_meant_as_timing(lines, place)]
    is_vtt = text.lstrip().startswith("WEBVTT") or file.suffix.lower() == ".vtt"
    if not places and text.strip() and not text.lstrip().startswith("WEBVTT"):
        raise EspressoError(f"{file} has no subtitles with times.", "Save it as SRT or WebVTT.")
    is_numbered = bool(places) and "\n".join(lines[: places[0]]).strip().rpartition("\n")[2].isdecimal()
    cues = []
    for place, following in pairwise([*places, len(lines)]):
        if not (timing := _TIMING.fullmatch(lines[place])):
            raise EspressoError(
                f"{file}, line {place + 1}: expected a cue's times, but found {lines[place][:80]!r}.",
                f"Write them as in {'00:01:02.500 --> 00:01:04.000'.replace('.', '.' if is_vtt else ',')}.",
            )
        body = "\n".join(lines[place:following])
        if following < len(lines) and (is_vtt or is_numbered):  # Drop the next cue's id or number.
            body = re.sub(r"\n\n.+\Z" if is_vtt else r"\n\d+\s*\Z", "", body)
        if is_vtt:
            body = re.sub(r"\n\n(?:NOTE|STYLE|REGION)\b.*(?:\n.+)*", "", body)
        times = timing.groups("")
        cues.append(_cue(_seconds(*times[:5]), _seconds(*times[5:]), body.partition("\n")[2]))
    return sorted(cues, key=lambda cue: cue.start)


def _is_meant_as_timing(lines: list[str], place: int) -> bool:
    """Text can start with a time of day too, so a line that only resembles a timing must stand where a cue begins."""
    before = ["", "", *lines[max(place - 2, 0) : place]]
    begins_cue = not before[-1] or (before[-1].isdecimal() and not before[-2])
    return bool(_EXACT_TIMES.match(lines[place]) or (begins_cue and _STARTS_AS_TIMING.match(lines[place])))


def _seconds(hours: str, minutes: str, seconds: str, fraction: str, milliseconds: str) -> float:
    return float(f"{3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)}.{fraction or milliseconds}")


def _cue(start: float, end: float, body: str) -> _Cue:
    pieces = _MARKUP.split(_RUBY.sub("", re.sub(r"(?i:<br ?/?>)|\\N", "\n", body)))
    lines = [" ".join(line.split()) for line in html.unescape("".join(pieces)).split("\n") if line.strip()]
    voices = frozenset(html.unescape(name).strip() for name in _VOICE.findall(body))
    *places, size = accumulate(len("".join(piece.split())) for piece in pieces)
    return _Cue(start, end, lines, voices, tuple(sorted(set(places) - {0, size})))


def _without_highlighting(cues: list[_Cue]) -> list[_Cue]:
    """Karaoke subtitles repeat a sentence while a highlight moves through it. Give it once, for all that time."""
    merged: list[_Cue] = []
    for cue in cues:
        last = merged[-1] if merged else None
        if last and (last.lines, last.voices) == (cue.lines, cue.voices) and _moves_on(last, cue):
            merged[-1] = last._replace(end=max(last.end, cue.end), highlight=cue.highlight or last.highlight)
        else:
            merged.append(cue)
    return merged


def _moves_on(before: _Cue, after: _Cue) -> bool:
    """A highlight that jumps back means that the sentence is said again. In a pause, nothing is highlighted."""
    if before.highlight and after.highlight:
        return before.highlight < after.highlight
    return bool(before.highlight or after.highlight) and after.start - before.end < _NO_PAUSE


def _without_growing(cues: list[_Cue]) -> list[_Cue]:
    """Live captions show a line again with each new word. Give it once, when it is whole."""
    grows = [
        after.start - before.end < _NO_PAUSE and _is_start_of(before.lines, after.lines)
        for before, after in pairwise(cues)
    ]
    if sum(grows) < max(_FEWEST_FOR_A_PATTERN - 1, len(grows) / 2):
        return cues
    merged = cues[:1]
    for cue, is_growth in zip(cues[1:], grows, strict=True):
        merged.append(cue._replace(start=merged.pop().start) if is_growth else cue)
    return merged


def _is_start_of(before: list[str], after: list[str]) -> bool:
    """Whether the last line has become longer. A new line below it is the mark of rolling captions."""
    return 0 < len(before) == len(after) and before != after and "\n".join(after).startswith("\n".join(before))


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """Rolling captions keep a line on the screen while the next is spoken. Give each line once, for its own time."""
    repeats = [_repeated_lines(before.lines, after.lines) for before, after in pairwise(cues)]
    adds_a_line = [0 < count < len(cue.lines) for count, cue in zip(repeats, cues[1:], strict=True)]
    if any(adds_a_line) and 2 * sum(map(bool, repeats)) > len(repeats):
        rest = [cue._replace(lines=cue.lines[count:]) for count, cue in zip(repeats, cues[1:], strict=True)]
        return cues[:1] + rest
    # In the other style nothing is repeated, but a cue stays until the one after the next begins.
    stays = [a.start < b.start < a.end and abs(a.end - c.start) < 0.02 for (a, b), (_, c) in pairwise(pairwise(cues))]
    if sum(stays) >= max(_FEWEST_FOR_A_PATTERN, len(stays) / 2):
        return [before._replace(end=min(before.end, after.start)) for before, after in pairwise(cues)] + cues[-1:]
    return cues


def _repeated_lines(before: list[str], after: list[str]) -> int:
    return next((count for count in (3, 2, 1) if len(after) >= count and before[-count:] == after[:count]), 0)
