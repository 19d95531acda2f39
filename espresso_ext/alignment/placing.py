"""Step 3 of alignment: deciding roughly where each part of a transcript lies, from the decoded words."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from espresso_ext.alignment.matching import match
from espresso_ext.data.audio import Audio
from espresso_ext.kaldi.ctm import Word
from espresso_ext.kaldi.likelihoods import MAX_SECONDS
from espresso_ext.lm.lexicon import Lexicon
from espresso_ext.recognition.activity import Span

_SHORTEST_PHONE, _LONGEST_PHONE = 0.04, 0.3
"""Bounds on the mean seconds of a phone, by which text is judged to fit a stretch of speech."""
_SLACK = 0.3
"""The seconds that a word may take from its neighbours, or leave to them."""
_UNKNOWN_PHONES = 8
"""The most phones that a word without a pronunciation is taken to have."""


class Stretch(NamedTuple):
    span: Span
    positions: list[int | None]
    """The position of each of its words in the text, or None for speech that has no text."""
    is_match: bool = False


def place(audio: Audio, text: list[str], heard: list[Word], lexicon: Lexicon, unspoken: set[int]) -> list[Stretch]:
    """Stretches in the order of time. They lack the positions in `unspoken`, and any other text that fits nowhere."""
    positions = [position for position in range(len(text)) if position not in unspoken]
    first, last = audio.start, audio.start + audio.duration()
    spans = [Span(first, first)]
    for word in heard:  # The decoder's times are rounded, so they can overlap.
        start = min(max(word.start, spans[-1].end), last)
        spans.append(Span(start, min(max(word.start + word.duration, start), last)))
    spans = [*spans[1:], Span(last, last), spans[0]]  # Positions -1 and len(heard) stand for the recording's ends.

    stretches: list[Stretch] = []
    pairs = [
        (-1, -1),
        *match([text[at] for at in positions], [word.word for word in heard]),
        (len(positions), len(heard)),
    ]
    for (said_before, heard_before), (said, found) in pairwise(pairs):
        phones = {at: len(lexicon.get(text[at], [()])[0]) for at in positions[said_before + 1 : said]}
        gap = Span(spans[heard_before].end, spans[found].start)
        stretches += _between(phones, spans[heard_before + 1 : found], gap, is_all=len(pairs) == 2)
        if said < len(positions):
            stretches.append(Stretch(spans[found], [positions[said]], is_match=True))
    return stretches


def _between(phones: dict[int, int], speech: list[Span], gap: Span, is_all: bool) -> Iterator[Stretch]:
    """Fill the gap between two matches. `phones` has the number of phones of each word that lies between them.

    With `is_all`, nothing has matched. The decoder is then no guide, and the text need only fit the gap.
    """
    spoken = sum(end - start for start, end in speech)
    if speech and gap.end - gap.start > MAX_SECONDS / 2:
        gap = Span(speech[0].start, speech[-1].end)
    least = _SHORTEST_PHONE * sum(count or 1 for count in phones.values())
    most = _LONGEST_PHONE * sum(count or _UNKNOWN_PHONES for count in phones.values())
    seconds = gap.end - gap.start
    if phones and least <= (seconds if is_all else min(seconds, 2 * spoken)) + _SLACK and seconds < MAX_SECONDS - 1:
        yield Stretch(gap, [None, *phones, None] if spoken > most + _SLACK else [*phones])
    else:
        yield from (Stretch(span, [None]) for span in speech)
