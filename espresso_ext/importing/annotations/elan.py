"""Reading ELAN's annotation format, EAF."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from espresso_ext.importing.annotations.tiers import Interval, Tier, labelled
from espresso_ext.runtime.errors import EspressoError, some


def elan_tiers(file: Path, media: Path | None) -> list[Tier]:
    """The tiers, with their times in the recording `media`."""
    try:
        document = ElementTree.fromstring(file.read_bytes())
        offset = _time_origin(file, document, media) if media else 0
        times = {
            slot.attrib["TIME_SLOT_ID"]: (offset + float(slot.attrib["TIME_VALUE"])) / 1000
            if slot.get("TIME_VALUE")
            else None
            for slot in document.iter("TIME_SLOT")
        }
        annotations = {each.attrib["ANNOTATION_ID"]: each for each in document.iterfind("TIER/ANNOTATION/*")}
        return [
            Tier(
                tier.attrib["TIER_ID"],
                labelled(_intervals(tier, annotations, times)),
                tier.get("PARTICIPANT", "").strip() or None,
                tier.get("PARENT_REF"),
                tier.get("LINGUISTIC_TYPE_REF", ""),
            )
            for tier in document.iter("TIER")
        ]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise EspressoError(
            f"{file} cannot be read as an ELAN file ({cause}).", "Open it in ELAN and save it again, or restore it."
        ) from None


def _intervals(tier: Element, annotations: dict[str, Element], times: dict[str, float | None]) -> list[Interval]:
    """An annotation with no times of its own shares an interval with its neighbours, or with the one it refers to."""
    labels = defaultdict(list)
    for annotation in _in_order(tier):
        labels[_timed_ancestor(annotation, annotations)].append(annotation.findtext("ANNOTATION_VALUE", ""))
    starting_at = {each.attrib["TIME_SLOT_REF1"]: each for each in labels}
    intervals, joined = [], set()
    for annotation, texts in labels.items():
        start, last = times[annotation.attrib["TIME_SLOT_REF1"]], annotation.attrib["TIME_SLOT_REF2"]
        if start is None:
            continue
        while times[last] is None and last in starting_at:
            joined.add(following := starting_at.pop(last))
            texts, last = texts + labels[following], following.attrib["TIME_SLOT_REF2"]
        if (end := times[last]) is not None:
            joined.add(annotation)
            intervals.append(Interval(start, end, " ".join(texts)))
    untimed = [text for each in labels if each not in joined for text in labels[each] if text.strip()]
    if untimed and "PARENT_REF" not in tier.attrib:  # A tier of glosses may skip some words of a subdivided interval.
        raise ValueError(f"{untimed[0][:80]!r} in the tier {tier.attrib['TIER_ID']!r} has no start or no end")
    return intervals


def _in_order(tier: Element) -> list[Element]:
    """The parts of a subdivision each name the one before, and may stand in any order in the file."""
    annotations = tier.findall("ANNOTATION/*")
    ids = {each.attrib["ANNOTATION_ID"] for each in annotations}
    following = defaultdict(list)
    for each in annotations:
        following[each.get("PREVIOUS_ANNOTATION") if each.get("PREVIOUS_ANNOTATION") in ids else None].append(each)
    ordered = following.pop(None, [])
    for each in ordered:  # The list grows as it is read.
        ordered += following.pop(each.attrib["ANNOTATION_ID"], [])
    if following:
        raise ValueError(f"the annotations of the tier {tier.attrib['TIER_ID']!r} follow each other in a circle")
    return ordered


def _timed_ancestor(annotation: Element, annotations: dict[str, Element]) -> Element:
    for _ in annotations:
        if "ANNOTATION_REF" not in annotation.attrib:
            return annotation
        annotation = annotations[annotation.attrib["ANNOTATION_REF"]]
    raise ValueError("its annotations refer to each other in a circle")


def _time_origin(file: Path, document: Element, media: Path) -> float:
    """The millisecond of the recording at which the annotations' clock starts.

    The recording may have been renamed or converted since it was linked, so any link may stand for it.
    """
    origins = {
        PureWindowsPath(unquote(link.get("MEDIA_URL", "")).lower()): float(link.get("TIME_ORIGIN") or 0)
        for link in document.iter("MEDIA_DESCRIPTOR")
    }
    own = PureWindowsPath(unquote(media.name).lower())
    links = [link for link in origins if link.name == own.name]
    links = links or [link for link in origins if own.stem == link.stem or own.suffix == link.suffix] or list(origins)
    if len({origins[link] for link in links}) > 1:
        offsets = some(f"{link.name} at {origins[link] / 1000:g} s" for link in links)
        raise EspressoError(
            f"{file} links to media with different offsets ({offsets}), and none of them is called {media.name}.",
            f"Link it to {media.name} in ELAN, under Edit > Linked Files, or give the recording its linked name.",
        )
    return origins[links[0]] if links else 0
