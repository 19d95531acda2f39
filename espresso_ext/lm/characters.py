"""Pronunciations of single characters, from a lexicon of words in a script that is written without spaces."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from espresso_ext.lm.lexicon import Lexicon, Pronunciation

_MOST_VARIANTS = 3
_MOST_PHONES = 60
"""A longer entry is not divided: the search is quadratic in its length."""


def character_pronunciations(lexicon: Lexicon, compounds: Sequence[tuple[list[str], Pronunciation]]) -> Lexicon:
    """Pronunciations for the characters that have no entry in `lexicon`, cut out of the compounds that hold them.

    Each compound is the characters of a longer word, with that word's pronunciation.
    """
    pronunciations = [phones for _, phones in compounds] + [phones for each in lexicon.values() for phones in each]
    initials, finals = ({phones[end] for phones in pronunciations} for end in (0, -1))
    found: dict[str, Counter[Pronunciation]] = defaultdict(Counter)
    for characters, phones in compounds:
        if len(characters) <= len(phones) <= _MOST_PHONES and not all(each in lexicon for each in characters):
            shares = _divide(phones, [lexicon.get(each, []) for each in characters], initials, finals)
            for character, share in zip(characters, shares, strict=True):
                if character not in lexicon:
                    found[character][share] += 1
    return {key: [phones for phones, _ in counts.most_common(_MOST_VARIANTS)] for key, counts in found.items()}


def _divide(
    phones: Pronunciation, known: list[list[Pronunciation]], initials: set[str], finals: set[str]
) -> list[Pronunciation]:
    """Give each character some of the phones. `known` has each character's own pronunciations, if any.

    The best share is a known pronunciation. The next best starts and ends with phones that can start and end a word,
    and is near the mean length.
    """
    mean = len(phones) / len(known)

    def cost(share: Pronunciation, variants: list[Pronunciation]) -> float:
        if share in variants:
            return -2
        return (share[0] not in initials) + (share[-1] not in finals) + (len(share) - mean) ** 2 / 10

    best: dict[int, tuple[float, list[Pronunciation]]] = {0: (0, [])}  # By the number of phones given out so far.
    for variants in known:
        best = {
            end: min(
                (total + cost(phones[start:end], variants), [*shares, phones[start:end]])
                for start, (total, shares) in best.items()
                if start < end
            )
            for end in range(min(best) + 1, len(phones) + 1)
        }
    return best[len(phones)][1]
