"""The commonest words of a language, from the `wordfreq` package by Robyn Speer. Its data is under CC BY-SA 4.0.

A dry run parses --language, so no other library is imported at the top.
"""

import argparse
import re
from itertools import islice

from espresso_ext.runtime.errors import EspressoError

_ENGLISH_WORDS, _OTHER_WORDS = 30_000, 400_000
"""Most languages have more forms of each word than English has."""
_LISTED_AS = {"no": "nb", "tl": "fil", "bs": "sh", "hr": "sh", "sr": "sh"}


def language_code(text: str) -> str:
    """The value of --language. A region or a script is dropped, so en-US gives en."""
    if not (match := re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9_-]+)?", text.strip().lower())):
        raise argparse.ArgumentTypeError("expected a language's code, such as en or ru")
    return match[1]


def shortest_code(language: str) -> str:
    """The code of two letters if there is one: en for eng."""
    import langcodes

    if not langcodes.tag_is_valid(language):
        raise EspressoError(
            f"--language {language} names no language.",
            "Give its ISO 639 code, which may differ from its country's: Czech is cs, and Japanese ja.",
        )
    return langcodes.Language.get(language).language or language


def most_words(language: str) -> int:
    return _ENGLISH_WORDS if language == "en" else _OTHER_WORDS


def commonest_words(language: str) -> dict[str, float]:
    """The frequency of each word, in lower case. The result is empty for a language that has no list."""
    import wordfreq

    # wordfreq itself would fall back on a related language, such as Russian for Belarusian.
    if (name := _LISTED_AS.get(language, language)) not in wordfreq.available_languages():
        return {}
    spoken = (each for each in wordfreq.get_frequency_dict(name).items() if not re.search(r"\d", each[0]))
    words = dict(islice(spoken, most_words(language)))
    if language == "el":  # The list is case-folded, which loses the form of sigma that ends a word.
        return {re.sub("\u03c3$", "\u03c2", word): frequency for word, frequency in words.items()}
    return words
