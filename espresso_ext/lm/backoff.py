"""Back-off language models as arrays, for texts of tens of millions of words: training, mixing and pruning.

Words are numbers here. Models that are to be mixed share one table of n-grams, so mixing them is adding arrays.
Each list has an array for each length of n-gram. Length 0 has one entry, the empty history.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer]
Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]

START, END, UNKNOWN_ID = range(3)
"""The numbers of <s>, </s> and <unk>."""
FIRST_WORD = 3
_TINY = 1e-30


class Runs(NamedTuple):
    """Sequences of words laid end to end: sentences with their marks, or the n-grams of an ARPA file."""

    words: Integers
    lengths: Integers

    @classmethod
    def of_sentences(cls, sentences: Sequence[Sequence[int]]) -> "Runs":
        words = [word for sentence in sentences for word in (START, *sentence, END)]
        return cls(np.array(words, int), np.array([len(sentence) + 2 for sentence in sentences], int))

    def positions(self) -> Integers:
        """The place of each word in its sequence, counted from 0."""
        return np.arange(len(self.words)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)


class Table:
    """Every n-gram that occurs in some runs of words. An n-gram is known by its length and its row."""

    def __init__(self, runs: Sequence[Runs], vocabulary_size: int, order: int) -> None:
        self.order, self.vocabulary_size = order, vocabulary_size
        self.keys: list[Integers] = [np.zeros(1, int), np.arange(vocabulary_size)]
        """The row of the n-gram's history times the vocabulary's size, plus its last word. They are sorted."""
        self.suffix: list[Integers] = [np.zeros(1, int), np.zeros(vocabulary_size, int)]
        """The row of the n-gram without its first word."""
        words = np.concatenate([each.words for each in runs])
        positions = np.concatenate([each.positions().clip(max=order).astype(np.int8) for each in runs])
        rows = words
        ending = [words, words]
        for length in range(2, order + 1):
            ends = np.flatnonzero(positions >= length - 1)
            keys, found = np.unique(rows[ends - 1] * np.int64(vocabulary_size) + words[ends], return_inverse=True)
            suffix = np.empty(len(keys), np.int32)
            suffix[found] = rows[ends]
            rows = np.full(len(words), -1, np.int32)
            rows[ends] = found
            self.keys.append(keys)
            self.suffix.append(suffix)
            ending.append(rows)
        bounds = np.cumsum([len(each.words) for each in runs])[:-1]
        self.ending = list(zip(*(np.split(rows, bounds) for rows in ending), strict=True))
        """For each of the runs and each length, the row of the n-gram that ends at each word, or -1."""

    @property
    def lengths(self) -> range:
        return range(1, self.order + 1)

    def size(self, length: int) -> int:
        return len(self.keys[length])

    def history(self, length: int) -> Integers:
        return self.keys[length] // self.vocabulary_size

    def word(self, length: int) -> Integers:
        return self.keys[length] % self.vocabulary_size

    def sum_by_history(self, length: int, values: Floats | Integers) -> Floats:
        return np.bincount(self.history(length), values, self.size(length - 1)).astype(float, copy=False)

    def find(self, length: int, histories: Integers, words: Integers) -> Integers:
        """The rows of these n-grams, or -1. A history of -1 is never found."""
        keys = histories * np.int64(self.vocabulary_size) + words
        rows = np.searchsorted(self.keys[length], keys)
        is_found = rows < self.size(length)
        is_found[is_found] = self.keys[length][rows[is_found]] == keys[is_found]
        return np.where(is_found, rows, -1)


@dataclass
class Model:
    table: Table
    probability: list[Floats]
    """Of each n-gram's last word after its history. This is filled in for the n-grams that back off, too."""
    backoff: list[Floats]
    """Of each n-gram as a history. The longest n-grams have none."""
    frequency: list[Floats]
    """The share of running text at which each history stands. Pruning weighs the n-grams by it."""

    def probabilities(self, sentences: Runs) -> Floats:
        """The probability of each word and </s> of the sentences. Unknown words are skipped."""
        words, is_first = sentences.words, sentences.words == START
        rows, result = words, self.probability[1][words].astype(float)
        for length in self.table.lengths[1:]:
            histories = np.where(is_first, -1, np.roll(rows, 1))
            result[histories >= 0] *= self.backoff[length - 1][histories[histories >= 0]]
            rows = self.table.find(length, histories, words)
            result[rows >= 0] = self.probability[length][rows[rows >= 0]]
        return result[~is_first & (words != UNKNOWN_ID)]

    def perplexity(self, sentences: Runs) -> float:
        """It is 1 for no sentences at all."""
        costs = -np.log(self.probabilities(sentences).clip(min=_TINY))
        return float(np.exp(costs.sum() / max(len(costs), 1)))

    def start(self, count: int) -> Integers:
        """The states of `count` hypotheses after <s>.

        A state has the row of the n-gram of each length, from 1, that ends the hypothesis, or -1 for an unseen one.
        """
        return np.tile([START] + [-1] * (self.table.order - 1), (count, 1))

    def advance(self, states: Integers, words: Integers) -> tuple[Integers, Floats]:
        """For a search: the [hypotheses, order] states after one more word each, and those words' probabilities."""
        after, result = np.full_like(states, -1), self.probability[1][words].astype(float)
        after[:, 0] = words
        for length in self.table.lengths[1:]:
            histories = states[:, length - 2]
            seen = np.flatnonzero(histories >= 0)
            result[seen] *= self.backoff[length - 1][histories[seen]]
            seen = seen[after[seen, length - 2] >= 0]  # An n-gram can exist only if its suffix does.
            after[seen, length - 1] = rows = self.table.find(length, histories[seen], words[seen])
            result[seen[rows >= 0]] = self.probability[length][rows[rows >= 0]]
        return after, result


def kneser_ney(table: Table, ending: Sequence[Integers], order: int, discounts: Floats | None = None) -> Model:
    """Train an interpolated, modified Kneser-Ney model on sentences. `ending` is their entry in `table.ending`.

    `discounts` are taken from a count of 0, 1, 2 and more. By default, they are estimated for each length of n-gram.
    """
    counts = [np.bincount(rows[rows >= 0], minlength=table.size(n)) for n, rows in enumerate(ending) if n]
    counts.insert(0, np.array([len(ending[1])]))
    frequency: list[Floats] = [(each / max(len(ending[1]), 1)).astype(np.float32) for each in counts[:-1]]
    model = Model(table, [np.array([1 / (table.vocabulary_size - 2)])], [], frequency)
    for length in table.lengths:
        count = counts[length] if length <= order else np.zeros_like(counts[length])
        if length < order:
            # Below the highest order, the count is that of distinct preceding words. Nothing precedes <s>.
            preceded = np.bincount(table.suffix[length + 1][counts[length + 1] > 0], minlength=len(count))
            count = np.where(preceded > 0, preceded, count)
        if length == 1:
            count[START] = 0
        discount = (_estimated_discounts(count) if discounts is None else discounts)[count.clip(max=3)]
        history = table.history(length)
        totals = table.sum_by_history(length, count)
        backoff = np.where(totals > 0, table.sum_by_history(length, discount) / totals.clip(min=1), 1)
        lower = model.probability[-1][table.suffix[length]]
        if length == 1:
            lower[[START, UNKNOWN_ID]] = 0
        probability = (count - discount) / totals.clip(min=1)[history] + backoff[history] * lower
        model.probability.append(probability.astype(np.float32))
        model.backoff.append(backoff.astype(np.float32))
    return model


def _estimated_discounts(counts: Integers) -> Floats:
    """Chen and Goodman's estimate. A tiny text gets fixed values."""
    sizes, k = np.bincount(counts.clip(max=5), minlength=6)[1:5], np.arange(1, 4)
    if sizes.all():
        discounts = k - (k + 1) * sizes[0] / (sizes[0] + 2 * sizes[1]) * sizes[1:] / sizes[:-1]
        if (discounts > 0).all():
            return np.array([0, *discounts])
    return np.array([0, 0.5, 1, 1.5])


def from_entries(table: Table, ending: Sequence[Integers], lengths: Integers, log_weights: Floats) -> Model:
    """The model of an ARPA file. `log_weights` is [n-grams, 2]: the probability and the back-off weight."""
    model, ends = Model(table, [np.zeros(1)], [np.ones(1)], [np.ones(1)]), np.cumsum(lengths) - 1
    for length in table.lengths:
        rows, weights = ending[length][ends[lengths == length]], 10 ** log_weights[lengths == length]
        history = table.history(length)
        probability = model.backoff[-1][history] * model.probability[-1][table.suffix[length]]
        probability[rows] = weights[:, 0]
        model.probability.append(probability)
        if length < table.order:
            model.backoff.append(np.ones(table.size(length)))
            model.backoff[length][rows] = weights[:, 1]
            model.frequency.append(model.frequency[-1][history] * probability)
            if length == 1:
                model.frequency[1][START] = probability[END]
    model.probability[1][START] = 0
    return model


def interpolate(
    models: Sequence[Model], weights: Floats, max_ngrams: int | None, longest: Mask
) -> tuple[Model, list[Mask]]:
    """One model for the weighted sum of these, and the n-grams that it keeps. It never predicts <unk>.

    `longest` says which n-grams of the highest order it may keep.
    """
    table = models[0].table

    def add(arrays: Sequence[Floats]) -> Floats:
        return np.asarray(sum(weight * array.astype(float) for weight, array in zip(weights, arrays, strict=True)))

    probability = [add(each) for each in zip(*(model.probability for model in models), strict=True)]
    frequency = [add(each) for each in zip(*(model.frequency for model in models), strict=True)]
    kept: list[Mask] = [np.ones(1, bool)]
    for length in table.lengths:
        kept.append(kept[-1][table.history(length)] & (table.word(length) != UNKNOWN_ID))
    kept[-1] &= longest
    probability[1] /= probability[1][kept[1]].sum()
    model = _with_backoffs(table, probability, frequency, kept)
    if max_ngrams and sum(each.sum() for each in kept[1:]) > max_ngrams:
        kept = _most_useful(model, kept, max_ngrams)
        model = _with_backoffs(table, probability, frequency, kept)
    return model, kept


def _left_over(table: Table, probability: list[Floats], kept: list[Mask], length: int) -> tuple[Floats, Floats]:
    """For each history, the probability of the words that back off: after it, and after its suffix."""
    own, lower = probability[length], probability[length - 1][table.suffix[length]]
    return (
        (1 - table.sum_by_history(length, own * kept[length])).clip(min=1e-9),
        (1 - table.sum_by_history(length, lower * kept[length])).clip(min=1e-9),
    )


def _with_backoffs(table: Table, probability: list[Floats], frequency: list[Floats], kept: list[Mask]) -> Model:
    """The model that has only the kept n-grams. Its back-off weights make each history's probabilities sum to 1."""
    model = Model(table, [probability[0], probability[1] * kept[1]], [np.ones(1)], frequency)
    for length in table.lengths[1:]:
        own, lower = _left_over(table, probability, kept, length)
        model.backoff.append(own / lower)
        backed_off = model.backoff[-1][table.history(length)] * model.probability[-1][table.suffix[length]]
        model.probability.append(np.where(kept[length], probability[length], backed_off))
    return model


def _most_useful(model: Model, kept: list[Mask], max_ngrams: int) -> list[Mask]:
    """Stolcke's pruning: keep the 1-grams, and the n-grams whose loss would add the most relative entropy."""
    table, losses = model.table, list[Floats]()
    for length in table.lengths[:0:-1]:
        history = table.history(length)
        own = model.probability[length].clip(min=_TINY)
        lower = model.probability[length - 1][table.suffix[length]].clip(min=_TINY)
        own_left, lower_left = (each[history] for each in _left_over(table, model.probability, kept, length))
        backoff = (own_left + own) / (lower_left + lower)
        loss = own * np.log(own / (backoff * lower)) + own_left * np.log(own_left / lower_left / backoff)
        loss = np.where(kept[length], loss * model.frequency[length - 1][history], -np.inf)
        if losses:  # An n-gram stays as long as a longer one that starts or ends with it.
            np.maximum.at(loss, table.history(length + 1), losses[0])
            np.maximum.at(loss, table.suffix[length + 1], losses[0])
        losses.insert(0, loss)
    if not losses:
        return kept
    room = max(max_ngrams - int(kept[1].sum()), 0)
    threshold = np.partition(np.concatenate(losses), -room - 1)[-room - 1]
    return [*kept[:2], *(loss > threshold for loss in losses)]


def arpa_lines(model: Model, kept: list[Mask], words: Sequence[str]) -> Iterator[str]:
    table = model.table
    lengths = [length for length in table.lengths if kept[length].any()]
    yield "\\data\\"
    yield from (f"ngram {length}={kept[length].sum()}" for length in lengths)
    texts = {0: ""}
    for length in lengths:
        yield f"\n\\{length}-grams:"
        rows = np.flatnonzero(kept[length])
        grams = zip(rows.tolist(), table.history(length)[rows].tolist(), table.word(length)[rows].tolist(), strict=True)
        texts = {row: f"{texts[history]} {words[word]}" for row, history, word in grams}
        weights = np.log10(model.probability[length][rows].clip(min=1e-99)).tolist()
        backoffs = np.log10(model.backoff[length][rows]).tolist() if length < lengths[-1] else [0] * len(rows)
        for weight, text, backoff in zip(weights, texts.values(), backoffs, strict=True):
            yield f"{weight:.6f}\t{text[1:]}\t{backoff:.6f}" if backoff else f"{weight:.6f}\t{text[1:]}"
    yield "\n\\end\\"
