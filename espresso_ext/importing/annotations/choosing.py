"""Telling the tiers that transcribe speech from those that hold words, phones, translations or notes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import combinations, compress, pairwise
from statistics import median

import numpy as np

from espresso_ext.data.text import normalize
from espresso_ext.importing.annotations.tiers import Interval, Tier
from espresso_ext.runtime.errors import EspressoError, some

WORDS, PHONES = "words", "phones"
_CONTENTS = {
    "translations": "(?i:translations?|transl|traductions?|traducci[oó]n|tradução|übersetzung|перевод)|ft[a-z]?|gls",
    "glosses": "(?i:gloss|glosses|morph|morphemes?|lemmas?|pos)|ge|gl|mb|ps",
    WORDS: "(?i:words?|wrd|mots|wort|wörter|palabras?|слова)|mot|ORT",
    PHONES: "(?i:phones?|phonemes?|phonèmes?|phn|phon|syll|syllables?|laute|fonemas?)|MAU|KAN",
    "notes": "(?i:notes?|comments?|ref|segnum|tones|gestures?|gaze|events?|noises?|silences)|nt|tone|ToBI",
}
"""What a tier holds, by a word in its name or its type.

The codes of Toolbox, FLEx and MAUS count only in their own letter case, since MB or Kan may be a person.
"""
_SLOWEST_SPEECH = 4
"""Letters a second. Ordinary speech has three times as many."""


def speech_tiers(tiers: Sequence[Tier]) -> tuple[list[Tier], dict[str, str]]:
    """The tiers that seem to hold utterances, and the reason for leaving out each of the others."""
    by_name = {tier.name: tier for tier in tiers}
    reasons = {tier.name: reason for tier in tiers if (reason := contents(tier))}
    for tier in tiers:
        # The text of Toolbox files is in a tier that depends on one of reference numbers.
        if tier.parent in by_name and (contents(by_name[tier.parent]) != "notes" or by_name[tier.parent].parent):
            reasons.setdefault(tier.name, f"depends on {tier.parent}")
    chosen = [tier for tier in tiers if tier.name not in reasons]
    reasons |= {tier.name: "headings" for tier in chosen if _holds_headings(tier, chosen)}
    chosen = [tier for tier in chosen if tier.name not in reasons]
    if not chosen:
        raise EspressoError(
            f"it has no tier of utterances, only {some(f'{name} ({why})' for name, why in reasons.items())}.",
            "Name a tier with --tier. A tier of words is then joined into utterances.",
        )
    for first, second in combinations(chosen, 2):
        are_two_people = first.participant and second.participant and first.participant != second.participant
        if not are_two_people and _are_parallel(first, second):
            raise EspressoError(
                f"the tiers {first.name!r} and {second.name!r} overlap so much that they may label the same speech.",
                "Name the tiers that transcribe a speaker with --tier.",
            )
    for words in (tier for tier in tiers if reasons.get(tier.name) == WORDS):
        if words.parent not in [tier.name for tier in chosen]:
            _refuse_translations(words, chosen)
    return chosen, reasons


def is_named(name: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern of --tier is this name, or matches it with * and ?. Letter case does not matter."""
    name, *patterns = (unicodedata.normalize("NFC", each).strip().casefold() for each in (name, *patterns))
    return any(name == pattern or fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


def contents(tier: Tier) -> str | None:
    """What the tier holds, if that is not utterances."""
    label = f"{tier.name.partition('@')[0]} {tier.kind}"
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z]{3})", " ", label))
    words = [word for word in words if word not in (tier.participant or "").split()]
    named = (what for what, pattern in _CONTENTS.items() if any(re.fullmatch(pattern, word) for word in words))
    return next(named, None) or _contents_by_shape(tier.intervals)


def _contents_by_shape(intervals: Sequence[Interval]) -> str | None:
    """Words and phones are short labels with no space, and mostly follow each other with no pause."""
    if len(intervals) < 5 or np.mean([" " in each.text for each in intervals]) > 0.1:
        return None
    if np.mean([after.start - before.end < 0.02 for before, after in pairwise(intervals)]) < 0.5:
        return None
    seconds = median(each.end - each.start for each in intervals)
    return PHONES if seconds < 0.13 else WORDS if seconds < 0.7 else None


def _holds_headings(tier: Tier, tiers: Sequence[Tier]) -> bool:
    """Whether the tier's labels are too short for its times to be speech, and span the longer text of other tiers."""
    if _size(tier.intervals) >= _SLOWEST_SPEECH * _seconds(tier.intervals):
        return False
    others = [each for other in tiers if other is not tier for each in other.intervals]
    spanned = compress(others, _seconds_within(others, tier) > [0.8 * (end - start) for start, end, _ in others])
    is_another_person = tier.participant and all(o.participant != tier.participant for o in tiers if o is not tier)
    return not is_another_person and _size(spanned) > _size(tier.intervals)


def _size(intervals: Iterable[Interval]) -> int:
    """The labels' letters in bytes, so that a Chinese character counts as the three letters or so of a syllable."""
    return sum(len(_letters(each.text).encode()) for each in intervals)


def _seconds_within(intervals: Sequence[Interval], tier: Tier) -> np.ndarray:
    """How much of each interval the tier covers."""
    inner, outer = (np.array([each[:2] for each in group]).reshape(-1, 2) for group in (intervals, tier.intervals))
    lengths = outer[:, 1] - outer[:, 0]
    covered_by = np.stack([lengths.cumsum() - lengths, lengths.cumsum()], axis=1)  # Seconds of `tier` up to each time.
    return np.diff(np.interp(inner, outer.ravel(), covered_by.ravel()))[:, 0]


def _are_parallel(first: Tier, second: Tier) -> bool:
    """Whether one tier lies within the other, and fills much of it, shares its boundaries or has another ELAN type.

    A listener's `mhm` also lies within the other speaker's turns, but does none of that.
    """
    small, large = sorted((first, second), key=lambda tier: _seconds(tier.intervals))
    shared = _seconds_within(small.intervals, large).sum()
    inner, outer = (np.round([each[:2] for each in tier.intervals], 2) for tier in (small, large))
    shares_boundaries = np.isin(inner, outer).mean() > 0.5
    is_alike = shared > 0.4 * _seconds(large.intervals) or shares_boundaries or first.kind != second.kind
    return bool(shared > 0.8 * _seconds(small.intervals) and is_alike)


def _refuse_translations(words: Tier, tiers: Sequence[Tier]) -> None:
    """Refuse a tier that is largely filled by words which none of `tiers` has at that time.

    A transcription may spell some words otherwise, but it has at least half of them.
    """
    spoken = [each for each in words.intervals if _letters(each.text)]
    middles = np.array([(start + end) / 2 for start, end, _ in spoken])
    is_within, is_there = np.zeros((2, len(tiers), len(spoken)), bool)
    for row, tier in enumerate(tiers):
        for start, end, text in tier.intervals:
            places, letters = np.flatnonzero((start <= middles) & (middles < end)), _letters(text)
            is_within[row, places] = bool(letters)
            is_there[row, places] = [_letters(spoken[place].text) in letters for place in places]
    for tier, has, lacks in zip(tiers, is_there, is_within & ~is_there.any(0), strict=True):
        if lacks.sum() > has.sum() and _seconds(compress(spoken, lacks)) > 0.3 * _seconds(tier.intervals):
            raise EspressoError(
                f"the tier {tier.name!r} covers the same speech as {words.name!r} but does not have its words, "
                "so it may be a translation.",
                "Name the tier that transcribes the speech with --tier. A tier of words is joined into utterances.",
            )


def _letters(text: str) -> str:
    """The text without its spaces, which not every script puts between words."""
    return "".join(normalize(text))


def _seconds(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end, _ in intervals)
