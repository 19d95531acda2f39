"""Step 5 of alignment: finding the text that was never spoken. Forced alignment gives times to any text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from statistics import median
from typing import NamedTuple

_SHARE_OF_USUAL, _LOWEST_CONFIDENCE = 1 / 3, 0.005
"""Text is doubted below this share of the usual confidence, which is low on unfamiliar speech, or below the lowest."""
_FEWEST_WORDS = 3
"""Fewer doubtful words within a sentence count as wrong words, and fewer matches in a row as chance."""


class Evidence(NamedTuple):
    """What speaks for one word of the text."""

    position: int
    sentence: int
    is_match: bool
    """Whether the decoder found it."""
    confidence: float


def unspoken(words: Sequence[Evidence], usual_confidence: float) -> Iterator[int]:
    """The positions in the sentences and runs of words that neither the decoder nor the posteriors bear out."""
    limit = max(_SHARE_OF_USUAL * usual_confidence, _LOWEST_CONFIDENCE)
    for _, group in groupby(words, attrgetter("sentence")):
        sentence = list(group)
        runs = [list(run) for _, run in groupby(sentence, attrgetter("is_match"))]
        matches = [len(run) for run in runs if run[0].is_match]
        suspects = [run for run in runs if not run[0].is_match and len(run) >= _FEWEST_WORDS]
        if 2 * sum(matches) < len(sentence) and max(matches, default=0) < _FEWEST_WORDS:
            suspects = [sentence]
        for suspect in suspects:
            weight = min(len(suspect) / _FEWEST_WORDS, 1)  # A word or two are more often doubtful by chance.
            if median(word.confidence for word in suspect) < weight * limit:
                yield from (word.position for word in suspect)
