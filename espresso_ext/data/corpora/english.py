"""English text as it is spoken: upper-case words, with numbers written out."""

import re

from num2words import num2words


def split_sentences(text: str) -> list[list[str]]:
    """The words of each sentence. Punctuation is removed, except for apostrophes inside a word."""
    text = re.sub(r"\d+(\.\d+)?", lambda number: f" {num2words(number[0]).replace(' and ', ' ')} ", text)
    sentences = (re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", each.upper()) for each in re.split(r"[.?!]+", text))
    return [words for words in sentences if words]
