"""An interpolated Kneser-Ney language model, in ARPA format.

Every word of the vocabulary gets a probability, even if the text lacks it, so that the decoder can produce it.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from espresso_ext.lm.arpa import SENTENCE_MARKS, arpa_entries
from espresso_ext.lm.lexicon import read_lexicon
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, is_unprintable, read_lines, require, write_lines
from espresso_ext.runtime.output import Output, Result

Gram = tuple[str, ...]
UNKNOWN = "<unk>"
MAX_ORDER = 20


def train_lm(text: Path, lexicon: Path, out_dir: Path, order: int, min_count: int = 1) -> Result:
    vocabulary = set(read_lexicon(lexicon))
    sentences = list(read_sentences(require(text, "the LM's text", 1)))
    unknown = Counter(word for words in sentences for word in words if word not in vocabulary)
    total = sum(map(len, sentences))
    if unknown.total() >= total / 2:
        raise EspressoError(
            f"{unknown.total()} of the {total} words of {text} are not in {lexicon}: {some(unknown)}.",
            "Give one sentence a line, with no punctuation, in the lexicon's letter case.",
        )

    def build(out: Output) -> Result:
        write_lm(out.work / "lm.arpa", sentences, vocabulary, order, min_count)
        return {
            "summary": f"{order}-gram LM of {len(vocabulary)} words, from {len(sentences)} sentences",
            "warnings": [f"words outside the lexicon count as {UNKNOWN}: {some(unknown)}."] if unknown else [],
        }

    inputs = {"text": digest(sentences, [text]), "vocabulary": digest(sorted(vocabulary), [lexicon])}
    settings = {"order": order, "min_count": min_count}
    return Output(out_dir, "train_lm", settings, inputs, editable=True).make(build)


def read_sentences(text: Path, spell: Callable[[str], list[str]] = str.split) -> Iterator[list[str]]:
    """The words of each line of an LM's training text, without any <s> and </s>."""
    has_words, ids, number_of_lines = False, set[str](), 0
    for number, line in read_lines(text):
        if line == "\\data\\":
            raise EspressoError(f"{text} is an ARPA language model.", "Give it as --lm, or give plain text here.")
        number_of_lines += 1
        if len(ids) == number_of_lines - 1 and (first := re.match(r"\S*\d\S*\s", line)):
            ids.add(first[0])
        if words := [word for word in spell(line) if word not in SENTENCE_MARKS]:
            has_words = True
            yield words
        if is_unprintable("".join(words)) or "\x1b" in line:  # Normalising would glue a colour code to its word.
            raise EspressoError(f"{text}, line {number}: {line[:80]!r} has a control character.", "Remove it.")
    if not has_words:
        raise EspressoError(f"{text} has no words.", "Give a text file with a sentence on each line.")
    if len(ids) == number_of_lines > 2:
        raise EspressoError(
            f"every line of {text} starts with an id, such as {min(ids).strip()[:80]}.",
            "Give the sentences alone. `cut -d' ' -f2-` removes the ids.",
        )


def trigrams(lm: Path) -> Iterator[list[str]]:
    """The 3-grams of an ARPA file. The longer n-grams are not read."""
    grams = takewhile(lambda words: len(words) <= 3, (words for _, words, _ in arpa_entries(lm)))
    return (words for words in grams if len(words) == 3)


def write_lm(path: Path, sentences: list[list[str]], vocabulary: set[str], order: int, min_count: int) -> None:
    """Train an LM and write it. A word outside the vocabulary counts as <unk>."""
    known = [[word if word in vocabulary else UNKNOWN for word in words] for words in sentences]
    write_lines(path, arpa(known, vocabulary.union(*known), order, min_count))


def arpa(sentences: Iterable[list[str]], vocabulary: Collection[str], order: int, min_count: int = 1) -> Iterator[str]:
    """The lines of the ARPA file.

    An n-gram of the highest order that occurs less than `min_count` times is left out. Its probability goes to the
    back-off weight of its history.
    """
    words = sorted([*vocabulary, "</s>"])
    probability: dict[Gram, float] = {(): 1 / len(words)}
    backoff: dict[Gram, float] = {}
    levels = _counts(sentences, order)
    levels[0].update({(word,): 0 for word in words})
    for counts in levels:
        sizes = Counter(counts.values())
        discount = sizes[1] / (sizes[1] + 2 * sizes[2]) if sizes[1] and sizes[2] else 0.5
        totals: Counter[Gram] = Counter()
        for gram, count in counts.items():
            totals[gram[:-1]] += count
        for gram, count in list(counts.items()):
            is_kept = count >= min_count or len(gram) < max(order, 2)
            discounted = min(count, discount) if is_kept else counts.pop(gram)
            backoff[gram[:-1]] = backoff.get(gram[:-1], 0) + discounted / totals[gram[:-1]]
        for gram, count in counts.items():
            own = max(count - discount, 0) / totals[gram[:-1]]
            probability[gram] = own + backoff[gram[:-1]] * probability[gram[1:]]
    probability[("<s>",)] = 1e-99
    sections = [sorted([("<s>",), *levels[0]]), *(sorted(counts) for counts in levels[1:] if counts)]

    yield "\\data\\"
    yield from (f"ngram {size}={len(grams)}" for size, grams in enumerate(sections, 1))
    for size, grams in enumerate(sections, 1):
        yield f"\n\\{size}-grams:"
        for gram in grams:
            weight = f"\t{math.log10(backoff[gram]):.6f}" if gram in backoff and size < len(sections) else ""
            yield f"{math.log10(probability[gram]):.6f}\t{' '.join(gram)}{weight}"
    yield "\n\\end\\"


def _counts(sentences: Iterable[list[str]], order: int) -> list[Counter[Gram]]:
    """The n-gram counts of each order. Below the highest, the count is the number of distinct preceding words."""
    levels: list[Counter[Gram]] = [Counter() for _ in range(order)]
    for words in sentences:
        marked = ("<s>", *words, "</s>")
        for end in range(2, len(marked) + 1):
            gram = marked[max(0, end - order) : end]
            levels[len(gram) - 1][gram] += 1
    for size in range(order - 1, 0, -1):
        levels[size - 1].update(gram[1:] for gram in levels[size])
    return levels
