"""Reading SRT and WebVTT: what is said in each cue, and by whom."""

import html
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.annotations.tiers import Interval, Tier
from espresso_ext.runtime.errors import EspressoError

_TIME = r"(\d{1,2}:)?(\d\d?:\d\d?[.,]\d{1,3})"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d+:\d+(?::\d+[.,:]|.*[->]\s*\d+:\d+[.,:]\d)|[-\d:.,\s]*-->")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_MARKUP = re.compile(
    r"(?i)<rt>[^<]*</rt>|</?(?:[bciusv]|font|lang|ruby|span)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}|\{/?[biu]\}|\u2060"
)
_LABEL = re.compile(r"(?:-|>>)?\s*\[?([^\W\d_][\w.'-]*(?: [\w.'-]+){0,3})\]?:(?:\s+|$)")  # Such as `Ann Lee: `.
_SOUND = re.compile(r"^([-\s]*)\(([^()]*)\)")  # Such as `(laughs)`, at the start of a line.
_FEWEST_FOR_A_PATTERN = 3


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    voices: frozenset[str]


def subtitle_tiers(file: Path, text: str) -> list[Tier]:
    """A tier for each voice, and one with an empty name for the cues that have no voice or several."""
    intervals = defaultdict(list)
    for start, end, lines, voices in _with_labels_as_voices(_unrolled(_cues(file, text))):
        if said := " ".join(_SOUND.sub(r"\1[\2]", line) for line in lines).strip():
            intervals[min(voices) if len(voices) == 1 else ""].append(Interval(start, end, said))
    return [Tier(voice, sorted(found), voice or None) for voice, found in intervals.items()]


def _cues(file: Path, text: str) -> list[_Cue]:
    """The cues are cut here because pysubs2 takes WebVTT's comments and cue ids, and damaged times, for text."""
    lines = [line.strip() for line in text.split("\n")]
    places = [place for place, line in enumerate(lines) if _MEANT_AS_TIMING.match(line)]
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
        body = re.sub(r"(?i:<br ?/?>)|\\N", "\n", body.partition("\n")[2])
        said = [" ".join(line.split()) for line in html.unescape(_MARKUP.sub("", body)).split("\n") if line.strip()]
        voices = frozenset(html.unescape(name).strip() for name in _VOICE.findall(body))
        cues.append(_Cue(_seconds(*timing.group(1, 2)), _seconds(*timing.group(3, 4)), said, voices))
    return sorted(cues, key=lambda cue: cue.start)


def _seconds(hours: str | None, rest: str) -> float:
    from pysubs2.time import timestamp_to_ms

    return timestamp_to_ms(re.split("[:.,]", (hours or "0:") + rest)) / 1000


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


def _with_labels_as_voices(cues: list[_Cue]) -> list[_Cue]:
    """`Ann: hello` names a speaker if most cues start so. `ANN: hello` does in any file that is not all capitals."""
    spoken = [cue.lines for cue in cues if cue.lines]
    labelled = sum(bool(_LABEL.match(lines[0])) for lines in spoken)
    is_usual = labelled >= max(_FEWEST_FOR_A_PATTERN, len(spoken) / 2)
    has_lower_case = any(line != line.upper() for lines in spoken for line in lines)
    changed = []
    for cue in cues:
        lines: list[str] = []
        voices = set(cue.voices)
        for line in cue.lines:
            label = _LABEL.match(line)
            may_be_name = is_usual and not (lines and line[0] not in "->")
            if label and (may_be_name or (has_lower_case and label[1].isupper())):
                voices.add(label[1])
                line = line[label.end() :]
            lines.append(line)
        changed.append(cue._replace(lines=lines, voices=frozenset(voices)))
    return changed
