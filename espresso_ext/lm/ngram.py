"""An interpolated Kneser-Ney language model, in ARPA format.

Every word of the vocabulary gets a probability, seen or not, so that the decoder can produce all of the lexicon.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.lm.lexicon import read_lexicon
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, read_lines, require, write_lines
from espresso_ext.runtime.output import Output, Result

Gram = tuple[str, ...]
UNKNOWN = "<unk>"


def train_lm(text: Path, lexicon: Path, out_dir: Path, order: int, min_count: int = 1) -> Result:
    vocabulary = set(read_lexicon(lexicon))
    sentences = [line.split() for _, line in read_lines(require(text, "the LM's text", 1))]
    unknown = Counter(word for words in sentences for word in words if word not in vocabulary)
    total = sum(map(len, sentences))
    if unknown.total() >= total / 2 or unknown.keys() & RESERVED_WORDS:
        raise EspressoError(
            f"{unknown.total()} of the {total} words of {text} are not in {lexicon}: {some(unknown)}.",
            "Give one sentence a line, with no ids or sentence marks, in the lexicon's letter case.",
        )

    def build(out: Output) -> Result:
        known = [[word if word in vocabulary else UNKNOWN for word in words] for words in sentences]
        write_lines(
            out.work / "lm.arpa", arpa(known, vocabulary | {UNKNOWN} if unknown else vocabulary, order, min_count)
        )
        return {
            "summary": f"{order}-gram LM of {len(vocabulary)} words, from {len(sentences)} sentences",
            "warnings": [f"words outside the lexicon count as {UNKNOWN}: {some(unknown)}."] if unknown else [],
        }

    inputs = {"text": digest(sentences), "vocabulary": digest(sorted(vocabulary))}
    settings = {"order": order} | ({"min_count": min_count} if min_count > 1 else {})
    return Output(out_dir, "train_lm", settings, inputs).make(build)


def arpa(sentences: Iterable[list[str]], vocabulary: Collection[str], order: int, min_count: int = 1) -> Iterator[str]:
    """An n-gram of the top order with less than `min_count` is left out, and its whole share goes to the back-off."""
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
            lent = min(count, discount) if is_kept else counts.pop(gram)
            backoff[gram[:-1]] = backoff.get(gram[:-1], 0) + lent / totals[gram[:-1]]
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
            weight = f"\t{math.log10(backoff[gram]):.6f}" if gram in backoff else ""
            yield f"{math.log10(probability[gram]):.6f}\t{' '.join(gram)}{weight}"
    yield "\n\\end\\"


def _counts(sentences: Iterable[list[str]], order: int) -> list[Counter[Gram]]:
    """Counts by length. Below the top order, an n-gram counts once for each word that can precede it."""
    levels: list[Counter[Gram]] = [Counter() for _ in range(order)]
    for words in sentences:
        marked = ("<s>", *words, "</s>")
        for end in range(2, len(marked) + 1):
            gram = marked[max(0, end - order) : end]
            levels[len(gram) - 1][gram] += 1
    for size in range(order - 1, 0, -1):
        levels[size - 1].update(gram[1:] for gram in levels[size])
    return levels
