"""Reading the tiers of a TextGrid, an ELAN file or subtitles."""

import codecs
import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

from espresso_ext.data.annotations.subtitles import subtitle_tiers
from espresso_ext.data.annotations.tiers import Interval, Tier
from espresso_ext.runtime.errors import EspressoError

# In both forms of TextGrid, a tier's class is followed by lines for its name, start, end and number of entries.
_TIER_SIZE = re.compile(r'"(?:Interval|Text)Tier"[^"]*"(?:[^"]|"")*"\n.*\n.*\n\D*(\d+)')
_TIER_COUNT = re.compile(r"<exists>\D*(\d+)")
_LONG_FORM_TIME = re.compile(r"(?m)^((?:xmin|xmax|number|time) ?= ?)(-?[\d.]+(?:[eE][-+]?\d+)?)$")
_SAVE_AS_TEXT = "Open it in Praat, and choose Save as text file."
_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"


def read_tiers(file: Path, media: Path | None = None) -> list[Tier]:
    """The tiers that have labelled intervals, in the format that the suffix names. Their times are not checked.

    An ELAN file may link to `media` with an offset, which is then added to its times.
    """
    suffix = file.suffix.lower()
    if suffix == ".eaf":
        tiers = _elan_tiers(file, media)
    elif suffix == ".textgrid":
        tiers = _textgrid_tiers(file)
    else:
        tiers = subtitle_tiers(file, _text(file))
    return [tier for tier in tiers if tier.intervals]


def _text(file: Path) -> str:
    content = file.read_bytes()
    if content.startswith(b"ooBinaryFile"):
        raise EspressoError(f"{file} is a binary TextGrid.", _SAVE_AS_TEXT)
    try:
        text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE) else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise EspressoError(f"{file} is neither UTF-8 nor UTF-16 with a byte order mark.", "Save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text)


def _labelled(intervals: list[tuple[float, float, str]]) -> list[Interval]:
    return sorted(Interval(start, end, " ".join(text.split())) for start, end, text in intervals if text.strip())


def _textgrid_tiers(file: Path) -> list[Tier]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio needs the layout that Praat writes, and times in plain decimals. It would ignore a minus sign.
    lines = [line.strip() for line in _text(file).split("\n") if line.strip()]
    text = "\n".join([*lines[:2], "", *lines[2:], ""])
    remedy = "Restore it, or open it in Praat and choose Save as text file."
    if text.startswith('"Praat chronological'):
        raise EspressoError(f"{file} is a chronological TextGrid.", _SAVE_AS_TEXT)
    try:
        text = _LONG_FORM_TIME.sub(lambda found: f"{found[1]}{max(float(found[2]), 0):.9f}", text)
        parsed = parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        tiers = [
            Tier(tier["name"], _labelled([(max(float(a), 0), float(b), label) for a, b, label in tier["entries"]]))
            for tier in parsed
            if tier["class"] == "IntervalTier"
        ]
    except (PraatioException, ValueError, LookupError, AttributeError):
        raise EspressoError(f"{file} is damaged, or is not a TextGrid.", remedy) from None
    # praatio stops without an error where a file has been cut off.
    sizes = [len(tier["entries"]) for tier in parsed]
    if _TIER_COUNT.findall(text)[:1] + _TIER_SIZE.findall(text) != list(map(str, [len(sizes), *sizes])):
        raise EspressoError(f"{file} does not have the number of tiers or intervals that it states.", remedy)
    return tiers


def _elan_tiers(file: Path, media: Path | None) -> list[Tier]:
    from pympi.Elan import Eaf, parse_eaf

    document = Eaf()
    document.remove_tier("default")
    document.adocument[_SCHEMA_ATTRIBUTE] = ""  # pympi fails without it, and scripts often leave it out.
    try:
        parse_eaf(file.absolute(), document, suppress_version_warning=True)
        offset, tiers = _time_origin(document, media), []
        for name, (_, _, attributes, _) in document.tiers.items():
            spans = _elan_spans(document, name).items()
            intervals = [((offset + a) / 1000, (offset + b) / 1000, " ".join(texts)) for (a, b, _), texts in spans]
            participant = attributes.get("PARTICIPANT", "").strip() or None
            kind = attributes.get("LINGUISTIC_TYPE_REF", "")
            tiers.append(Tier(name, _labelled(intervals), participant, attributes.get("PARENT_REF"), kind))
    except Exception as error:  # pympi raises Exception itself, and keeps the XML parser's error as its context.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error.__context__ or error
        raise EspressoError(
            f"{file} cannot be read as an ELAN file ({cause}).", "Open it in ELAN and save it again, or restore it."
        ) from None
    return tiers


def _elan_spans(document: Any, name: str) -> dict[tuple[int, int, str], list[str]]:
    """A tier's labels by their start, their end, and the id of the annotation that gives them those times.

    An annotation with no times of its own shares a span with its neighbours, or with the annotation it refers to.
    """
    aligned, referring, *_ = document.tiers[name]
    spans = defaultdict(list)
    for key in [*aligned, *referring]:
        text = aligned[key][2] if key in aligned else referring[key][1]
        for _ in document.tiers:  # A chain of references has at most one link for each tier.
            if reference := document.tiers[document.annotations[key]][1].get(key):
                key = reference[0]
        first, last, *_ = document.tiers[document.annotations[key]][0][key]
        spans[document.timeslots[first], document.timeslots[last], key].append(text)
    timed, start, texts = {}, 0, list[str]()
    for (first, last, key), labels in spans.items():
        start, texts = (start, texts + labels) if first is None else (first, labels)
        if last is not None:
            timed[start, last, key], texts = texts, []
    if texts:
        raise ValueError("the last annotation has no end")
    return timed


def _time_origin(document: Any, media: Path | None) -> int:
    """The millisecond of the recording at which the annotations' clock starts."""
    origins = {}
    for link in document.media_descriptors:
        linked = PureWindowsPath(unquote(link.get("MEDIA_URL", "")))
        origins[linked.name] = origins[linked.stem] = int(link.get("TIME_ORIGIN", 0))
    return origins.get(media.name, origins.get(media.stem, 0)) if media else 0
