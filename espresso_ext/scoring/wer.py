"""Word error rate, with its confidence interval."""

from collections.abc import Mapping
from dataclasses import dataclass

import kaldialign
import numpy as np

Transcripts = Mapping[str, list[str]]

_PICKS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Errors:
    counts: np.ndarray
    """[utterances, 4]: reference words, insertions, deletions, substitutions."""

    @classmethod
    def count(cls, references: Transcripts, hypotheses: Transcripts) -> "Errors":
        """An utterance with no hypothesis counts as deletions."""
        rows = []
        for utterance, words in references.items():
            edits = kaldialign.edit_distance(words, hypotheses.get(utterance, []))
            rows.append([len(words), edits["ins"], edits["del"], edits["sub"]])
        return cls(np.array(rows, np.int64))

    @classmethod
    def count_characters(cls, references: Transcripts, hypotheses: Transcripts) -> "Errors":
        """The errors in characters. As in Kaldi, spaces do not count."""
        return cls.count(
            *({key: list("".join(words)) for key, words in each.items()} for each in (references, hypotheses))
        )

    @property
    def total(self) -> int:
        return int(self.counts[:, 1:].sum())

    @property
    def words(self) -> int:
        return int(self.counts[:, 0].sum())

    @property
    def wer(self) -> float:
        return 100 * self.total / self.words

    def interval(self, draws: int = 10_000) -> tuple[float, float]:
        """The 95% interval, from resampling utterances (Bisani and Ney, 2004)."""
        random = np.random.default_rng(0)
        words, errors = self.counts[:, 0], self.counts[:, 1:].sum(axis=1)
        step = max(1, _PICKS_AT_ONCE // len(words))
        picks = (random.integers(len(words), size=(min(step, draws - at), len(words))) for at in range(0, draws, step))
        rates = [100 * errors[pick].sum(1) / words[pick].sum(1).clip(min=1) for pick in picks]
        low, high = np.percentile(np.concatenate(rates), [2.5, 97.5])
        return float(low), float(high)

    def minus(self, other: "Errors") -> "Errors":
        """The difference between two systems on the same utterances. If its `interval` holds 0, it may be noise."""
        return Errors(self.counts - other.counts * [0, 1, 1, 1])

    def __str__(self) -> str:
        words, inserted, deleted, substituted = self.counts.sum(axis=0)
        return f"%WER {self.wer:.2f} [ {self.total} / {words}, {inserted} ins, {deleted} del, {substituted} sub ]"
