"""Reading and rewriting ARPA language models, plain or gzipped, by the rules of Kaldi's parser."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from itertools import takewhile
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import raw_lines, write_lines

SENTENCE_MARKS = ("<s>", "</s>")
UNKNOWN = "<unk>"

Entry = tuple[str, list[str], list[str]]
"""An n-gram's log probability, its words, and its back-off weight if it has one. The numbers stay as written."""


def is_arpa(file: Path) -> bool:
    return any(line.strip() == "\\data\\" for line in raw_lines(file))


def arpa_entries(lm: Path) -> Iterator[Entry]:
    """The n-grams, shortest first. All that stands before the `\\data\\` line or after `\\end\\` is a comment."""
    lines = enumerate(raw_lines(lm), 1)
    if not any(line.strip() == "\\data\\" for _, line in lines):
        raise EspressoError(
            f"{lm} is not an ARPA file: it has no \\data\\ line.",
            "Give an ARPA language model, plain or .gz. To make one from text, use --lm-text or train_lm.py.",
        )
    order = 0
    for number, line in lines:
        # Only spaces and tabs part the fields. Other white space, such as U+00A0, can be part of a word.
        if not (fields := line.split() if line.isascii() else re.findall(r"[^ \t\r\n]+", line)):
            continue
        if fields[0].startswith("\\"):
            if fields == ["\\end\\"]:
                return
            heading = re.fullmatch(r"\\(\d{1,3})-grams:", " ".join(fields))
            if not heading or int(heading[1]) <= order:
                raise _unexpected(lm, number, line, f"\\{order + 1}-grams: or \\end\\")
            order = int(heading[1])
        elif order:
            weight, words, backoff = fields[0], fields[1 : order + 1], fields[order + 1 :]
            if len(words) < order or len(backoff) > 1 or not all(map(_is_log_weight, (weight, *backoff))):
                layout = f"a log probability, {order} word{'s' if order > 1 else ''} and an optional back-off weight"
                raise _unexpected(lm, number, line, f"a {order}-gram: {layout}")
            yield weight, words, backoff
        elif _is_log_weight(fields[0]):
            raise _unexpected(lm, number, line, "\\1-grams:")
    raise EspressoError(f"{lm} is cut short: it has no \\end\\ line.", "Copy or download the whole file again.")


def _is_log_weight(text: str) -> bool:
    try:
        return float(text) < math.inf
    except ValueError:
        return False


def _unexpected(lm: Path, number: int, line: str, expected: str) -> EspressoError:
    return EspressoError(
        f"{lm}, line {number}: expected {expected}, but found {line.strip()[:80]!r}.",
        "Correct the line. Spaces or tabs part the fields, and numbers have a decimal point.",
    )


def read_unigrams(lm: Path) -> dict[str, float]:
    """Each word's log probability, without the sentence marks. The longer n-grams are not read."""
    entries = takewhile(lambda entry: len(entry[1]) == 1, arpa_entries(lm))
    unigrams = {words[0]: float(weight) for weight, words, _ in entries}
    if lacking := [mark for mark in SENTENCE_MARKS if unigrams.pop(mark, None) is None]:
        raise EspressoError(
            f"{lm} has no 1-gram for {' or '.join(lacking)}.",
            "Give an LM whose sentences start with <s> and end with </s>, in lower case.",
        )
    return unigrams


def trigrams(lm: Path) -> Iterator[list[str]]:
    """The 3-grams. The longer n-grams are not read."""
    grams = takewhile(lambda words: len(words) <= 3, (words for _, words, _ in arpa_entries(lm)))
    return (words for words in grams if len(words) == 3)


def rename_words(lm: Path, names: Mapping[str, str], copy: Path, more: Iterable[Entry] = ()) -> int:
    """Copy the LM with new names for its words, leaving out each n-gram that has a word with no new name.

    The copy has true counts in its header, and no comments. `more` are added to it. Returns its number of n-grams.
    """
    counts = Counter[int]()

    def start_sections(order: int) -> Iterator[str]:
        for new in range(len(counts) + 1, order + 1):
            counts[new] = 0
            yield f"\n\\{new}-grams:"

    def body() -> Iterator[str]:
        with_backoff = 0
        for weight, words, backoff in merge(arpa_entries(lm), more, key=lambda entry: len(entry[1])):
            if None not in (renamed := list(map(names.get, words))):
                if (order := len(words)) > len(counts):
                    yield from start_sections(order)
                counts[order] += 1
                with_backoff = order if backoff else with_backoff
                yield "\t".join([weight, " ".join(renamed), *backoff])  # type: ignore[arg-type]
        # Kaldi refuses back-off weights in the last section, so an empty section must follow them.
        yield from start_sections(with_backoff + 1)
        yield "\n\\end\\"

    write_lines(scratch := copy.with_name(f".{copy.name}.body"), body())
    with scratch.open(encoding="utf-8") as lines:
        header = ["\\data\\", *(f"ngram {order}={count}" for order, count in counts.items())]
        write_lines(copy, (line.removesuffix("\n") for part in (header, lines) for line in part))
    scratch.unlink()
    return counts.total()
