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
        slots = {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in document.iter("TIME_SLOT")}
        times = {slot: (offset + float(value)) / 1000 for slot, value in slots.items() if value}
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


def _intervals(tier: Element, annotations: dict[str, Element], times: dict[str, float]) -> list[Interval]:
    """An annotation with no times of its own shares an interval with its neighbours, or with the one it refers to."""
    parents, previous = (
        {key: each.attrib[link] for key, each in annotations.items() if each.get(link) in annotations}
        for link in ("ANNOTATION_REF", "PREVIOUS_ANNOTATION")
    )
    lineages = [_follow(each.attrib["ANNOTATION_ID"], parents) for each in tier.findall("ANNOTATION/*")]
    spans = [[annotations[lineage[-1]].attrib[f"TIME_SLOT_REF{end}"] for end in "12"] for lineage in lineages]
    earlier = {last: first for first, last in spans if last not in times}
    later = {first: last for first, last in spans if first not in times}
    labels = defaultdict(list)
    for lineage, (first, last) in zip(lineages, spans, strict=True):
        text = annotations[lineage[0]].findtext("ANNOTATION_VALUE", "")
        before, after = _follow(first, earlier), _follow(last, later)
        if before[-1] in times and after[-1] in times:
            place = [len(before), *(len(_follow(key, previous)) for key in reversed(lineage))]
            labels[before[-1], after[-1]].append((place, text))
        elif text.strip() and "PARENT_REF" not in tier.attrib:  # Glosses may skip some words of a subdivided interval.
            raise ValueError(f"{text[:80]!r} in the tier {tier.attrib['TIER_ID']!r} has no start or no end")
    return [
        Interval(times[first], times[last], " ".join(text for _, text in sorted(parts, key=lambda part: part[0])))
        for (first, last), parts in labels.items()
    ]


def _follow(key: str, links: dict[str, str]) -> list[str]:
    """The key, the one that it links to, and so on."""
    chain = [key]
    while chain[-1] in links:
        chain.append(links[chain[-1]])
        if len(chain) > len(links) + 1:
            raise ValueError("its annotations refer to each other in a circle")
    return chain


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
