"""Training an LM, which may interpolate the transcripts with texts, ARPA files and word lists.

Words are ranked by a mixture of the sources' 1-grams. Each text gets a Kneser-Ney model, and an ARPA file keeps its own
probabilities and order. The models are interpolated linearly into one back-off model, with weights that expectation
maximisation fits on dev. That is pruned by relative entropy (Stolcke, 1998).
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np

from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.lm import backoff
from espresso_ext.lm.arpa import SENTENCE_MARKS, UNKNOWN, arpa_entries
from espresso_ext.lm.backoff import UNKNOWN_ID, Floats, Integers, Mask, Runs
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.output import Result

MAX_ORDER = 20
_SPECIAL_WORDS = (*SENTENCE_MARKS, UNKNOWN)
_MIN_OWN_WEIGHT = 1e-3
"""Only the transcripts' LM is sure to give each word a probability, so it keeps this weight whatever dev says."""
_SENTENCE_END = 0.15
"""The probability of </s> in a word list."""


@dataclass
class _Source:
    name: str
    runs: Runs
    log_weights: Floats | None = None
    """Of an ARPA file's n-grams. A text has none."""
    removed_words: int = 0

    def unigrams(self, size: int) -> Floats:
        """The share of each word in the text, or its probability in the ARPA file."""
        if self.log_weights is None:
            shares = np.bincount(self.runs.words, minlength=size).astype(float)
        else:
            listed = int((self.runs.lengths == 1).sum())
            shares = np.bincount(self.runs.words[:listed], 10 ** self.log_weights[:listed, 0], size)
        shares[: len(_SPECIAL_WORDS)] = 0
        return shares / (shares.sum() or 1)


class Mixture:
    """Add the sources, choose a vocabulary from `ranked_words`, and then write the LM.

    `more` is text of the same kind as the transcripts, which is added to them. No source keeps what is `held_out`.
    """

    def __init__(
        self,
        train: Iterable[list[str]],
        dev: Iterable[list[str]],
        held_out: HeldOutText,
        more: Iterable[list[str]] = (),
    ) -> None:
        self._ids: dict[str, int] = defaultdict(count().__next__)
        self._runs([list(_SPECIAL_WORDS)], marked=False)
        self._dev, self._held_out, self._sources = list(dev), held_out, list[_Source]()
        self._add("the transcripts", chain(held_out.remove_from_transcripts(train), held_out.remove_from_text(more)))

    def _runs(self, sequences: Iterable[list[str]], marked: bool = True) -> Runs:
        numbers, lengths = array("i"), array("i")
        for words in sequences:
            run = ["<s>", *words, "</s>"] if marked else words
            numbers.extend(map(self._ids.__getitem__, run))
            lengths.append(len(run))
        return Runs(np.asarray(numbers), np.asarray(lengths))

    def _add(self, name: str, sentences: Iterable[list[str]]) -> None:
        before = self._held_out.removed_words
        runs = self._runs(sentences)
        self._sources.append(_Source(name, runs, removed_words=self._held_out.removed_words - before))

    def add_text(self, name: str, sentences: Iterable[list[str]]) -> None:
        self._add(name, self._held_out.remove_from_text(sentences))

    def add_word_list(self, name: str, frequencies: Mapping[str, float]) -> None:
        """Add a model of 1-grams."""
        scale = (1 - _SENTENCE_END) / sum(frequencies.values())
        probabilities = {"</s>": _SENTENCE_END} | {word: scale * each for word, each in frequencies.items()}
        runs = self._runs(([word] for word in probabilities), marked=False)
        self._sources.append(_Source(name, runs, np.log10([(each, 1) for each in probabilities.values()])))

    def add_arpa(self, lm: Path, spellings: Mapping[str, str]) -> None:
        """The n-grams with a word that has no spelling are left out."""
        names, log_weights = {**spellings, **{mark: mark for mark in SENTENCE_MARKS}}, array("d")

        def grams() -> Iterable[list[str]]:
            for weight, words, backoff_weight in arpa_entries(lm):
                if all(map(names.__contains__, words)):
                    log_weights.extend((float(weight), float(backoff_weight[0]) if backoff_weight else 0))
                    yield [names[word] for word in words]

        runs = self._runs(grams(), marked=False)
        self._sources.append(_Source(str(lm), runs, np.asarray(log_weights).reshape(-1, 2)))

    def ranked_words(self) -> list[str]:
        """The sources' words, likeliest first, by the mixture of their 1-grams that suits dev best."""
        words = list(self._ids)
        unigrams = np.array([source.unigrams(len(words)) for source in self._sources])
        dev = [self._ids[word] for sentence in self._dev for word in sentence if word in self._ids]
        shares = _weights(unigrams[:, dev]) @ unigrams
        return [words[number] for number in np.argsort(-shares, kind="stable") if number >= len(_SPECIAL_WORDS)]

    def write(
        self, file: Path, vocabulary: Collection[str], order: int, max_ngrams: int | None, min_count: int = 1
    ) -> Result:
        """Write the ARPA file. Returns its size and perplexity on dev, and each source's weight and perplexity.

        An n-gram of the highest order is left out if the texts have it less than `min_count` times. The LM
        predicts <unk> only if `vocabulary` has it, and then as a word like any other.
        """
        if max_ngrams and max_ngrams < (needed := len(vocabulary) + len(SENTENCE_MARKS)):
            raise EspressoError(
                f"--max-ngrams {max_ngrams} leaves no room for the LM's {needed} 1-grams.",
                "Raise it, or give a lower --max-words.",
            )
        words = [*_SPECIAL_WORDS, *sorted(vocabulary)]
        ids = {word: number for number, word in enumerate(words)}
        new_ids = np.array([ids.get(word, UNKNOWN_ID) for word in self._ids], np.int32)
        dev = Runs.of_sentences([[ids.get(word, UNKNOWN_ID) for word in sentence] for sentence in self._dev])
        models = self._models(new_ids, len(words), order)
        weights = _weights(np.array([model.probabilities(dev) for model in models]))
        sources = [
            {"name": source.name, "weight": float(weight), "removed_words": source.removed_words}
            | {"perplexity": model.perplexity(dev) if model.probabilities(dev).all() else None}
            for source, weight, model in zip(self._sources, weights, models, strict=True)
        ]
        model, kept = backoff.interpolate(models, weights, max_ngrams, self._frequent(models[0].table, min_count))
        write_lines(file, backoff.arpa_lines(model, kept, words))
        ngrams = sum(int(each.sum()) for each in kept[1:])
        return {"ngrams": ngrams, "perplexity": model.perplexity(dev), "sources": sources}

    def _frequent(self, table: backoff.Table, min_count: int) -> Mask:
        """Which of the longest n-grams occur often enough. All 1-grams do, and all that an ARPA file lists."""
        counts = np.full(table.size(table.order), min_count if table.order == 1 else 0)
        for source, ending in zip(self._sources, table.ending, strict=True):
            rows = ending[table.order]
            np.add.at(counts, rows[rows >= 0], 1 if source.log_weights is None else min_count)
        return counts >= min_count

    def _models(self, new_ids: Integers, vocabulary_size: int, order: int) -> list[backoff.Model]:
        runs = [Runs(new_ids[source.runs.words], source.runs.lengths) for source in self._sources]
        orders = [int(source.runs.lengths.max()) for source in self._sources if source.log_weights is not None]
        table = backoff.Table(runs, vocabulary_size, max([order, *orders]))
        return [
            backoff.kneser_ney(table, ending, order)
            if source.log_weights is None
            else backoff.from_entries(table, ending, source.runs.lengths, source.log_weights)
            for source, ending in zip(self._sources, table.ending, strict=True)
        ]


def write_lm(
    file: Path, sentences: Iterable[list[str]], vocabulary: Collection[str], order: int, min_count: int = 1
) -> None:
    """Write the LM of one text, with nothing held out. Each word of `vocabulary` gets a probability."""
    Mixture(sentences, [], HeldOutText([])).write(file, vocabulary, order, None, min_count)


def _weights(probabilities: Floats) -> Floats:
    """The likeliest weights of a mixture, by expectation maximisation. `probabilities` is [sources, words]."""
    weights = np.full(len(probabilities), 1 / len(probabilities))
    probabilities = probabilities[:, probabilities.any(axis=0)]
    for _ in range(1000 if probabilities.size else 0):
        before, weights = weights, weights * (probabilities / (weights @ probabilities)).mean(axis=1)
        if np.abs(weights - before).max() < 1e-6:
            break
    weights[0] = max(weights[0], _MIN_OWN_WEIGHT)
    return weights / weights.sum()


def describe(report: Result) -> str:
    """The lines that tell a user what `Mixture.write` returned."""
    lines = [f"{report['ngrams']:,} n-grams; perplexity {report['perplexity']:.1f} on dev"]
    for source in report["sources"]:
        if len(report["sources"]) == 1 and not source["removed_words"]:
            break
        line = f"  weight {source['weight']:.3f}: {source['name']}"
        line += f", with perplexity {source['perplexity']:.1f} alone" if source["perplexity"] else ""
        if removed := source["removed_words"]:
            line += f"; removed {removed:,} words that repeat transcripts of dev or test"
        lines.append(line)
    return "\n".join(lines)
