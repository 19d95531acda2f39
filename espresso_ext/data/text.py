"""Text normalisation. Transcripts, lexicons and LMs get the same spelling, so that training and scoring agree."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache

import regex

from espresso_ext.data.lookalikes import has_two_alphabets, in_one_alphabet
from espresso_ext.data.tags import split_tags
from espresso_ext.runtime.errors import some
from espresso_ext.runtime.values import DOTLESS_I_LANGUAGES, Normalization

RULES_VERSION = 2
"""A step that normalises text records it, so that text which was normalised by other rules is made again."""

_SYMBOL = regex.compile(r"[^\p{P}]|[%‰&@#*/§]")  # Unicode calls these punctuation, but they stand for spoken words.
# Unicode counts the tone letters and some other modifiers of the IPA as symbols.
_MARK = r"[\p{M}\u02d2-\u02d7\u02de\u02e5-\u02eb\u02ed\u02ef-\u02ff\ua700-\ua716\ua789\ua78a]"
_WORD_CHARACTER = regex.compile(rf"[\p{{L}}\p{{N}}]|{_MARK}")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_DIGIT = regex.compile("[0-9]")
_TURKISH_LETTER = regex.compile("[\u0131\u0130]")

_APOSTROPHES = "`\u00b4\u0384\u055a\u05f3\u1fbd\u1fbf\u1fef\u1ffd\u2018\u2019\u201b\u2032\u2035\u275b\u275c\uff07\uff40"
# Soft hyphens, direction marks and the like, and the Armenian stress and question marks, which stand inside a word.
_REMOVED = regex.compile(r"(?![\u200b-\u200d])\p{Cf}|[\u055b\u055c\u055e]")
# The vowel sign AM of Thai and Lao. NFKC would cut it into a mark and a letter.
_AM = {"\u0e33": "\u0e4d\u0e32", "\u0eb3": "\u0ecd\u0eb2"}

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_JOINER = r"[\u200c\u200d]"
# What may stand between two letters of one word: apostrophes, joiners, Catalan's l·l and the mark of Hebrew acronyms.
_INSIDE_WORD = rf"(?:'|{_JOINER})+|(?<=l)\u00b7(?=l)|(?<=\p{{Hebrew}})[\"\u05f4](?=\p{{Hebrew}})"
# U+02BC is a letter in some languages, so it counts as an apostrophe only between two other letters.
_LETTER_APOSTROPHE = regex.compile(
    rf"(?<=(?!\u02bc|{_UNSPACED})[\p{{L}}\p{{N}}]\p{{M}}*)\u02bc(?=(?!\u02bc|{_UNSPACED})[\p{{L}}\p{{N}}])"
)


def _word_pattern(letter: str) -> str:
    """A joiner after a word's last mark is kept: it makes the final consonants of Malayalam, for one."""
    return rf"{letter}(?:{letter}|{_MARK}|(?:{_INSIDE_WORD})(?:{letter}|{_MARK}))*(?:(?<=\p{{M}})\u200d)?"


_CHARACTER = rf"(?=[\p{{L}}\p{{N}}]){_UNSPACED}(?:{_JOINER}*[\p{{M}}\u30fc{''.join(_AM)}])*"
_WORD = regex.compile("(" + _word_pattern(r"[\p{L}\p{N}]") + ")")
_WORD_OR_CHARACTER = regex.compile(f"({_CHARACTER}|" + _word_pattern(rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}])") + ")")


class Normalizer:
    """Cuts text into normalised words, and counts what it drops. docs/language-models.md states the rules.

    `mode` is the value of --normalize: with False, text is only split at white space. With `by_character`, each
    character is a word in the scripts that are written without spaces, such as Chinese. With a `language`, the numbers
    that have only one reading in it are written out.
    """

    def __init__(self, mode: Normalization = True, by_character: bool = True, language: str | None = None) -> None:
        self.mode, self._language = mode, language
        self.dropped: Counter[str] = Counter()
        """How often each tag, symbol and punctuation mark has been dropped."""
        self._word = _WORD_OR_CHARACTER if by_character else _WORD
        self._mixed: dict[str, str] = {}

    def __call__(self, text: str) -> list[str]:
        if not self.mode:
            return text.split()
        if self._language and _DIGIT.search(text):
            from espresso_ext.data.spoken import speak_numbers  # Its libraries are slow to import.

            text = speak_numbers(text, self._language)
        if "`" in text or not text.isascii():
            text = unicodedata.normalize("NFC", "".join(map(_plain_form, text)))
            for sign, decomposed in _AM.items():
                text = text.replace(decomposed, sign)
            text = _LETTER_APOSTROPHE.sub("'", text)
        pieces = split_tags(self._lower(text))
        self.dropped.update(pieces[1::2])
        pieces = self._word.split(" ".join(pieces[::2]))
        self.dropped.update("".join("".join(pieces[::2]).split()))
        return pieces[1::2]

    def _lower(self, text: str) -> str:
        if self.mode in DOTLESS_I_LANGUAGES:
            text = text.replace("I", "\u0131")
        elif text.isascii():
            return text.lower()
        elif "I" in text and _TURKISH_LETTER.search(text):
            text = _LETTERS.sub(_with_dotless_i, text)
        text = text.replace("\u0130", "i")
        if has_two_alphabets(text):
            text = _LETTERS.sub(self._unmixed, text)
        return unicodedata.normalize("NFC", text.lower())

    def _unmixed(self, found: regex.Match[str]) -> str:
        if (word := in_one_alphabet(found[0])) != found[0] or has_two_alphabets(word, greek=False):
            self._mixed[found[0]] = word
        return word

    def summary(self) -> str:
        """A sentence on what has been dropped so far. It is empty if nothing has."""
        kinds: dict[str, list[str]] = {"tags": [], "symbols": [], "punctuation marks": []}
        for item, _ in self.dropped.most_common():
            kinds["tags" if len(item) > 1 else "symbols" if _SYMBOL.match(item) else "punctuation marks"].append(item)
        parts = [
            f"{sum(self.dropped[item] for item in items)} {kind} ({some(repr(item[:40]) for item in items)})"
            for kind, items in kinds.items()
            if items
        ]
        return f"normalising dropped {', '.join(parts)}." if parts else ""

    def warnings(self) -> list[str]:
        mended = [word for word, spelling in self._mixed.items() if word != spelling]
        kept = [word for word, spelling in self._mixed.items() if word == spelling]
        notes = {"their look-alike letters were replaced": mended, "they stay as they are": kept}
        return [f"{len(words)} words mix scripts, and {what}: {some(words)}." for what, words in notes.items() if words]


def _with_dotless_i(word: regex.Match[str]) -> str:
    return word[0].replace("I", "\u0131") if _TURKISH_LETTER.search(word[0]) else word[0]


def mode_for(texts: Iterable[str], mode: Normalization) -> Normalization:
    """The mode in which to normalise these texts. For Turkish and Azerbaijani, True becomes "tr".

    Those languages have their own kinds of i in many words, and neither w, th nor the word I.
    """
    if mode is not True:
        return mode
    text = " ".join(texts)
    if not _TURKISH_LETTER.search(text):
        return mode
    words = _LETTERS.findall(text)
    turkish = sum(_TURKISH_LETTER.search(word) is not None for word in words)
    foreign = sum(word == "I" or "w" in word.lower() or "th" in word.lower() for word in words)
    return "tr" if turkish > max(foreign, len(words) / 20) else mode


def normalize(text: str, mode: Normalization = True) -> list[str]:
    """The normalised words of one text."""
    return Normalizer(mode)(text)


def join_words(words: Iterable[str]) -> str:
    """The words as running text, which has no spaces in scripts such as Chinese."""
    return regex.sub(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})", "", " ".join(words))


@cache
def _plain_form(character: str) -> str:
    """The character in NFKC, unless that would split its word, as for ½, or add letters to a word, as for ™."""
    if character in _APOSTROPHES:
        return "'"
    if _REMOVED.match(character):
        return ""
    if character == "\u200b":  # The zero-width space.
        return " "
    plain = unicodedata.normalize("NFKC", character).lstrip(" ") or " "
    letters = _WORD_CHARACTER.findall(plain)
    if _WORD_CHARACTER.match(character) or regex.match(r"\p{Han}", character):  # Han radicals count as symbols.
        return plain if len(letters) == len(plain) else character
    return character if letters else plain


def graphemes(word: str) -> tuple[str, ...]:
    """The word's letters, to serve as its pronunciation. A Hangul syllable has two or three."""
    word = word.lower()
    if not word.isascii():
        word = regex.sub(r"\p{Hangul}+", lambda found: unicodedata.normalize("NFD", found[0]), word)
    letters = _WORD_CHARACTER.findall(word) or list(word)
    return tuple(letter if letter.isalnum() else f"U+{ord(letter):04X}" for letter in letters)
