"""Telling a speaker's label at the start of a line, as in `MARY: yes`, from a word with a colon."""

from collections import Counter
from collections.abc import Sequence

import regex

_LABEL = regex.compile(r"(?P<turn>-|>>)?\s*\[?(?P<name>\p{L}[\w.'-]*(?: [\w.'-]+){0,3})\]?:(?:\s+|$)")
_OPENER = regex.compile(
    r"(?i)ok(ay)?|yes|no|well|so|and|but|now|look|listen|wait|stop|again|first|second|third|finally|remember|"
    r"note|warning|caution|attention|important|breaking|update|reminder|tip|hint|fact|example|question|answer|"
    r"fyi|p\.?s\.?|n\.?b\.?|(step|rule|part|chapter|lesson|number) \w+"
)
"""Words that are said, and often stand before a colon."""
_FEWEST_FOR_A_PATTERN = 3


def split_labels(passages: Sequence[Sequence[str]]) -> list[list[tuple[str | None, str]]]:
    """For each line of a document's passages, the speaker that it names, if any, and its remaining text.

    `Ann: hello` names a speaker if most passages start with a label. `ANN: hello` does in any document that is not all
    capitals. A word of one or two letters, such as I, is too often written in capitals for that.
    """
    found = [[_label(line) for line in lines] for lines in passages]
    uses = Counter(label["name"] for labels in found for label in labels if label)
    firsts = [labels[0] for labels in found if labels]
    is_usual = sum(map(bool, firsts)) >= max(_FEWEST_FOR_A_PATTERN, len(firsts) / 2)
    has_lower_case = any(line != line.upper() for lines in passages for line in lines)
    has_initials = sum(bool(regex.fullmatch("[A-Z]", name)) for name in uses) > 1  # Such as Q and A.

    def is_speaker(label: regex.Match[str], is_first: bool) -> bool:
        name = label["name"]
        looks_like_name = uses[name] > 1 or not any(word[0].islower() for word in name.split())
        if is_usual and looks_like_name and (is_first or label["turn"] or uses[name] > 1):
            return True
        is_long_enough = len(name) > 2 or name[-1].isdigit() or (has_initials and len(name) == 1 and name.isascii())
        return has_lower_case and name.isupper() and is_long_enough

    return [
        [
            (label["name"], line[label.end() :]) if label and is_speaker(label, number == 0) else (None, line)
            for number, (line, label) in enumerate(zip(lines, labels, strict=True))
        ]
        for lines, labels in zip(passages, found, strict=True)
    ]


def _label(line: str) -> regex.Match[str] | None:
    found = _LABEL.match(line)
    return found if found and not _OPENER.fullmatch(found["name"]) else None
