"""English text as it is spoken: upper-case words, with numbers written out."""

import re

from espresso_ext.data.numbers import readings


def split_sentences(text: str) -> list[list[str]]:
    """The words of each sentence. Punctuation is removed, except for apostrophes inside a word."""
    text = re.sub(r"\d+(\.\d+)?", lambda number: f" {next(readings(number[0], 'en'))[0]} ", text)
    sentences = (re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", each.upper()) for each in re.split(r"[.?!]+", text))
    return [words for words in sentences if words]
