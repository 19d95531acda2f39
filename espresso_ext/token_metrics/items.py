"""The items of an ABX test: a seeded sample of the aligned phones, which does not depend on any tokens.

An item is one phone in any context, since a small corpus has too few repeated triphones. Limits on the speakers, and on
each speaker's items of a phone, bound the time that the test takes.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from espresso_ext.kaldi.phones import Phones
from espresso_ext.token_metrics.boundaries import changes

MIN_OCCURRENCES, _MIN_SHARE_OF_MEAN = 5, 0.2
"""A rarer phone is left out. Every pair of phones has the same weight, so one rare phone can double the noise."""
_MAX_SPEAKERS, _MAX_PER_PHONE, _MAX_PER_SPEAKER, _MAX_SECONDS = 30, 10, 400, 0.5
_is_not_speech = re.compile(r"(?i)!?sil|sp|spn|nsn|pau|h#|<.*>|\[.*\]|\+.*\+").fullmatch


class Item(NamedTuple):
    """One occurrence of a phone. The fields are the columns of ZeroSpeech's item files."""

    utterance: str
    onset: float
    offset: float
    phone: str
    previous: str
    next: str
    speaker: str

    def frames(self, utterance: np.ndarray, frame_shift: float) -> np.ndarray:
        """The utterance's frames whose centres lie in the item. If there is none, the frame nearest to its middle.

        So low-rate tokens are tested on short phones too.
        """
        first = math.ceil(round(self.onset / frame_shift - 0.5, 6))
        last = math.floor(round(self.offset / frame_shift - 0.5, 6))
        if first > last:
            first = last = int((self.onset + self.offset) / 2 / frame_shift)
        return utterance[min(first, len(utterance) - 1) : last + 1]


def choose_items(phones: Phones, speakers: Mapping[str, str]) -> list[Item]:
    """A sample of the phones in the utterances that `speakers` lists, with a limit for each speaker and phone."""
    found = [item for key in sorted(speakers) for item in _spoken(phones, key, speakers[key])]
    random.Random(0).shuffle(found)
    kept = {speaker for speaker, _ in Counter(item.speaker for item in found).most_common(_MAX_SPEAKERS)}
    occurrences = Counter(item.phone for item in found if item.speaker in kept)
    least = max(MIN_OCCURRENCES, _MIN_SHARE_OF_MEAN * occurrences.total() / max(len(occurrences), 1))
    common = {phone for phone, count in occurrences.items() if count >= least}
    if len(common) < 2:
        return []
    groups: dict[tuple[str, str], list[Item]] = {}
    for item in found:
        if item.speaker in kept and item.phone in common:
            groups.setdefault((item.speaker, item.phone), []).append(item)
    limit = min(max(_MAX_PER_SPEAKER // len(common), 2), _MAX_PER_PHONE)
    return sorted(item for group in groups.values() for item in group[:limit])


def item_lines(items: Sequence[Item]) -> Iterator[str]:
    """The lines of an item file, as fastabx reads it."""
    yield "#file onset offset #phone prev-phone next-phone speaker"
    for utterance, onset, offset, *labels in items:
        yield " ".join([utterance, f"{onset:.2f}", f"{offset:.2f}", *labels])


def _spoken(phones: Phones, utterance: str, speaker: str) -> Iterator[Item]:
    """The utterance's phones, without silence and noise. Very long phones are left out as likely misalignments."""
    labels = phones[utterance]
    starts = np.r_[0, changes(labels)]
    names = ["SIL", *(phones.names[label] for label in labels[starts]), "SIL"]
    times = (np.r_[starts, len(labels)] * phones.frame_shift).round(6).tolist()
    for onset, offset, before, phone, after in zip(times, times[1:], names, names[1:], names[2:], strict=False):
        if round(offset - onset, 6) <= _MAX_SECONDS and not _is_not_speech(phone):
            yield Item(utterance, onset, offset, phone, before, after, speaker)
