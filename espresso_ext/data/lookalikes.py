"""Mending words in which a letter was typed in another alphabet, such as a Latin o in a Russian word."""
# ruff: noqa: RUF001

import regex

_LATIN, _CYRILLIC, _GREEK = (regex.compile(rf"(?=\p{{L}})\p{{{name}}}") for name in ("Latin", "Cyrillic", "Greek"))
_TWINS = {
    _CYRILLIC: dict(zip("aceëijopsxyABCEËHIJKMOPSTXY", "асеёіјорѕхуАВСЕЁНІЈКМОРЅТХУ", strict=True)),
    _GREEK: dict(zip("oABEHIKMNOPTXYZ", "οΑΒΕΗΙΚΜΝΟΡΤΧΥΖ", strict=True)),
}
"""For each alphabet, its twins of Latin letters."""


def has_two_alphabets(text: str, greek: bool = True) -> bool:
    """Whether the text has Latin letters and Cyrillic or Greek ones. In the IPA, Greek letters are no slip."""
    return bool((_CYRILLIC.search(text) or (greek and _GREEK.search(text))) and _LATIN.search(text))


def in_one_alphabet(word: str) -> str:
    """The word in the alphabet in which all its letters can be written. If there are two, it has more of that one."""
    latin = _LATIN.findall(word)
    for alphabet, twins in _TWINS.items():
        if latin and (others := alphabet.findall(word)):
            latin_twins = {other: letter for letter, other in twins.items()}
            can_be_latin = latin_twins.keys() >= set(others)
            is_likelier = (
                len(others) >= len(latin) if can_be_latin else alphabet is _CYRILLIC or len(others) > len(latin)
            )
            if twins.keys() >= set(latin) and is_likelier:
                return word.translate(str.maketrans(twins))
            if can_be_latin:
                return word.translate(str.maketrans(latin_twins))
    return word
