"""Writing tiers for Praat, ELAN and subtitle players."""

import html
import mimetypes
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from espresso_ext.importing.annotations.textgrid import escaped
from espresso_ext.importing.annotations.tiers import SUFFIXES, Interval, Tier

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # XML cannot hold most of these.


def write_tiers(file: Path, tiers: Sequence[Tier], duration: float, media: Path | None = None) -> None:
    """Write the format that the file's suffix names, in UTF-8. The same tiers always give the same bytes.

    Times are rounded to milliseconds, and cut off at `duration`, which is the recording's length. The intervals of
    a tier must not overlap. Subtitles have no tiers, so theirs are merged. An ELAN file links to `media` by its
    absolute path alone, which stays right when the ELAN file is moved.
    """
    tiers = [Tier(_CONTROL_CHARACTERS.sub(" ", tier.name), _writable(tier, duration)) for tier in tiers]
    if file.suffix == SUFFIXES["textgrid"]:
        _write_textgrid(file, tiers, duration)
    elif file.suffix == SUFFIXES["eaf"]:
        _write_eaf(file, tiers, media)
    else:
        _write_subtitles(file, sorted(interval for tier in tiers for interval in tier.intervals))


def _writable(tier: Tier, duration: float) -> list[Interval]:
    intervals = [
        Interval(round(start, 3), min(round(end, 3), duration), _CONTROL_CHARACTERS.sub(" ", text))
        for start, end, text in sorted(tier.intervals)
    ]
    if any(start >= end for start, end, _ in intervals) or any(a.end > b.start for a, b in pairwise(intervals)):
        raise ValueError(f"the tier {tier.name!r} has intervals that overlap, have no length or start past the end")
    return intervals


def _write_textgrid(file: Path, tiers: Sequence[Tier], duration: float) -> None:
    from praatio.textgrid import IntervalTier, Textgrid

    grid = Textgrid(0, duration)
    for tier in tiers:
        intervals = [each._replace(text=escaped(each.text)) for each in tier.intervals]
        grid.addTier(IntervalTier(escaped(tier.name), intervals, 0, duration))
    grid.save(str(file), "long_textgrid", includeBlankSpaces=True, reportingMode="error")


def _write_eaf(file: Path, tiers: Sequence[Tier], media: Path | None) -> None:
    from pympi import Eaf

    document = Eaf(author="espresso-ext")
    document.adocument["DATE"] = "1970-01-01T00:00:00Z"  # A date is required, but today's would make every run differ.
    document.remove_tier("default")
    if media:
        kind = "audio/x-wav" if media.suffix.lower() == ".wav" else mimetypes.guess_type(media.name)[0] or "audio/*"
        document.add_linked_file(f"file://{media.absolute()}", mimetype=kind)  # ELAN does not decode %20.
    for tier in tiers:
        document.add_tier(tier.name)
        for start, end, text in tier.intervals:
            document.add_annotation(
                tier.name, _milliseconds(start), max(_milliseconds(end), _milliseconds(start) + 1), text
            )
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    file.unlink(missing_ok=True)  # pympi would keep it as a .bak file.
    document.to_file(file)


def _write_subtitles(file: Path, cues: list[Interval]) -> None:
    is_vtt = file.suffix == SUFFIXES["vtt"]
    blocks, mark = (["WEBVTT"], ".") if is_vtt else ([], ",")
    for number, (start, end, text) in enumerate(cues, 1):
        # SRT has no escapes. There, an invisible word joiner keeps players from taking <unk> or {\an8} for markup.
        text = html.escape(text, quote=False) if is_vtt else re.sub(r"[<{]|--(?=>)", "\\g<0>\u2060", text)
        text = text.replace("\\", "\\\u2060")  # Some readers take \n, \N and \h for white space.
        text = re.sub("\n+", "\n", text.strip())  # A blank line would end the cue.
        blocks.append(f"{number}\n{_clock(start, mark)} --> {_clock(end, mark)}\n{text}")
    file.write_text("".join(f"{block}\n\n" for block in blocks), encoding="utf-8")


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(_milliseconds(seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
