"""Using CMUdict with an experiment whose phones are ARPAbet's, with or without stress marks."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from espresso_ext.lm.english import cmu_entries
from espresso_ext.lm.lexicon import Lexicon, phones_of

_PAIRS = """AA:AO AE:EH AH:AA AO:AA AW:AA AY:AA B:P CH:SH D:T DH:D EH:AE ER:R EY:EH F:TH G:K HH:F IH:IY IY:IH JH:CH K:T
L:W M:N N:M NG:N OW:AO OY:AO P:B R:ER S:Z SH:S T:D TH:F UH:UW UW:UH V:F W:UW Y:IY Z:S ZH:SH"""
_NEAREST = dict(pair.split(":") for pair in _PAIRS.split())
"""For each of ARPAbet's phones, one that can stand for it in a model that was trained without it."""
_FEWEST_PHONES = 26
"""Only 16 of the phones are single letters, so a lexicon of letters has fewer than this."""


def equivalents(phones: set[str]) -> dict[str, str]:
    """The one of `phones` that stands for each phone of CMUdict. It is empty unless they are ARPAbet's."""
    own = {phone.upper(): phone for phone in sorted(phones)}
    if len({phone.rstrip("012") for phone in own} & _NEAREST.keys()) < _FEWEST_PHONES:
        return {}
    found = {}
    for phone, nearest in _NEAREST.items():
        for stress in ("", "0", "1", "2"):
            choices = (base + mark for base in (phone, nearest, _NEAREST[nearest]) for mark in (stress, "", *"102"))
            if choice := next(filter(own.__contains__, choices), None):
                found[phone + stress] = own[choice]
    return found | {phone: phone for phone in phones}


def respelt(lexicon: Mapping[str, Sequence[Sequence[str]]], phones: dict[str, str]) -> Lexicon:
    """The lexicon with its phones replaced. A phone that has no replacement stays."""
    return {
        word: list(dict.fromkeys(tuple(map(phones.get, each, each)) for each in variants))
        for word, variants in lexicon.items()
    }


def english_dictionary(lexicon: Lexicon, words: Iterable[str] | None = None) -> Lexicon:
    """CMUdict, or its part for `words`, in the lexicon's phones if that is English and in ARPAbet. Else nothing."""
    if not (phones := equivalents(phones_of(lexicon))):
        return {}
    dictionary = cmu_entries()
    # A large English lexicon has many names that CMUdict lacks, and another language shares a few words with it.
    if sum(word.lower() in dictionary for word in lexicon) < min(len(lexicon) / 2, len(dictionary) / 5):
        return {}
    wanted = dictionary if words is None else filter(dictionary.__contains__, words)
    entries = ((word, list(map(str.split, dictionary[word]))) for word in wanted)
    sayable = {word: variants for word, variants in entries if phones.keys() >= set(chain(*variants))}
    return respelt(sayable, phones)
