"""One spelling for transcripts, lexicons and LMs in any language, so that training and scoring agree."""

import unicodedata

import regex

_TAG = regex.compile(r"<[^<>\s]*>|\[[^\[\]\s]*\]")
_INVISIBLE = regex.compile(r"(?![\u200b-\u200d])\p{Cf}")
"""Soft hyphens and direction marks. Persian and Indic scripts spell with the joiners."""
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}]\p{{M}}*)"
_WORD = regex.compile(rf"(?=[\p{{L}}\p{{N}}]){_UNSPACED}[\p{{M}}\u30fc]*|{_LETTER}+(?:['\u200c\u200d]{_LETTER}+)*")


def normalize(text: str) -> list[str]:
    """Lower-case words in NFKC, with no tags such as [noise], symbols or punctuation, but for apostrophes inside them.

    In a script that is written without spaces, each character is a word.
    """
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("\u0130", "i").lower()
    return _WORD.findall(_TAG.sub(" ", unicodedata.normalize("NFC", text)).replace("\u2019", "'"))


def graphemes(word: str) -> tuple[str, ...]:
    """The word's letters, as a pronunciation. A Hangul syllable has two or three."""
    word = regex.sub(r"\p{Hangul}+", lambda found: unicodedata.normalize("NFD", found[0]), word.lower())
    said = regex.findall(r"[\p{L}\p{M}\p{N}]", word) or list(word)
    return tuple(letter if letter.isalnum() else f"U+{ord(letter):04X}" for letter in said)
