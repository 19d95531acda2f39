"""Keeping the transcripts of dev and test out of whatever a language model learns from."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path

from espresso_ext.data.text import normalize
from espresso_ext.runtime.errors import EspressoError, some

Run = tuple[str, ...]
"""Consecutive words, in the form in which they are compared."""

_FEWEST_WORDS = 4
"""Any text may hold a shorter transcript by chance."""
_MOST_WORDS = 8
"""A longer transcript is recognised by any run of this many of its words, so a part or a near copy is found too."""
_FEWEST_TELLING_WORDS, _FEWEST_TELLING_TRIGRAMS, _TELLING_SHARE = 10, 30, 0.95


@cache
def _plain(word: str) -> Run:
    """Words are compared without their case and punctuation, whatever --normalize is."""
    return tuple(normalize(word))


def _run(words: Iterable[str]) -> Run:
    return tuple(piece for word in words for piece in _plain(word))


def _runs_of(length: int, run: Run) -> set[Run]:
    return {run[start : start + length] for start in range(len(run) - length + 1)}


class HeldOutText:
    """The transcripts of dev and test. Each set maps its utterance ids to their words."""

    def __init__(self, sets: Iterable[Mapping[str, list[str]]]) -> None:
        self._sets = [[(_plain(key), _run(words)) for key, words in text.items()] for text in sets]
        self._lines, self._runs = set[Run](), set[Run]()
        for key, run in (utterance for each in self._sets for utterance in each):
            self._lines |= {run, key + run, run + key} if run else set()
            if len(run) >= _FEWEST_WORDS:
                self._runs |= _runs_of(min(len(run), _MOST_WORDS), run)
        self._endings = {run[-_FEWEST_WORDS:] for run in self._runs}
        self.removed_words = 0
        """How many words have been removed so far."""

    def remove_from_text(self, lines: Iterable[list[str]]) -> Iterator[list[str]]:
        """What is left of an outside text. A line that is only a transcript goes, with any id, however short it is."""
        return self.remove_from_transcripts(words for words in lines if not self._is_transcript(words))

    def _is_transcript(self, words: list[str]) -> bool:
        if found := _run(words) in self._lines:
            self.removed_words += len(words)
        return found

    def remove_from_transcripts(self, lines: Iterable[list[str]]) -> Iterator[list[str]]:
        """What is left once the held-out sentences are cut out. What stood before and after a cut are two sentences."""
        for line in self._blanked(lines):
            self.removed_words += line.count("")
            yield from (list(words) for is_kept, words in groupby(line, bool) if is_kept)

    def _blanked(self, lines: Iterable[list[str]]) -> Iterator[list[str]]:
        """The lines, with "" for each held-out word. A sentence is found even if it runs over several lines."""
        recent: Run = ()
        places: deque[tuple[list[str], int]] = deque(maxlen=_MOST_WORDS)
        waiting: deque[list[str]] = deque()
        for words in lines:
            waiting.append(line := list(words))
            for position, word in enumerate(words):
                for piece in _plain(word):
                    recent = (*recent[1 - _MOST_WORDS :], piece)
                    places.append((line, position))
                    if length := self._held_out_ending(recent):
                        for each, place in list(places)[-length:]:
                            each[place] = ""
            while places and waiting[0] is not places[0][0]:
                yield waiting.popleft()
        yield from waiting

    def _held_out_ending(self, recent: Run) -> int:
        """The number of words at the end of `recent` that are held out, or 0."""
        if recent[-_FEWEST_WORDS:] not in self._endings:
            return 0
        return next((n for n in range(len(recent), _FEWEST_WORDS - 1, -1) if recent[-n:] in self._runs), 0)

    def is_in(self, words: list[str]) -> bool:
        """Whether a training transcript repeats a held-out one."""
        return any("" in line for line in self._blanked([words]))

    def check_examples(self, folder: Path, text: Mapping[str, list[str]], scored: Iterable[str]) -> None:
        """Refuse a data dir of examples that has most of a held-out set or, without any sets, a `scored` id."""
        examples = {(_plain(key), _run(words)): key for key, words in text.items()}
        shared = [] if self._sets else sorted(text.keys() & set(scored))
        for each in self._sets:
            if len(found := [examples[utterance] for utterance in each if utterance in examples]) > len(each) / 2:
                shared += found
        if shared:
            raise EspressoError(
                f"the LM would read the very transcripts that it is to find: {folder} has {some(shared)}.",
                "Give train's data dir as --examples. If only the ids are the same, give dev and test as --held-out.",
            )

    def gave_words(self, words: Collection[str]) -> bool:
        """Whether these words of a lexicon, which no other text has, were taken from the held-out transcripts.

        Nearly all of them are in those transcripts then, where an independent lexicon has many others.
        """
        held_out = {piece for each in self._sets for _, run in each for piece in run}
        found = sum(held_out.issuperset(_plain(word)) for word in words)
        return found >= max(_FEWEST_TELLING_WORDS, _TELLING_SHARE * len(words))

    def check_lm(self, lm: Path, trigrams: Iterable[list[str]], train: Iterable[list[str]]) -> None:
        """Refuse a finished LM that was trained on dev or test, since nothing can be removed from it.

        Such an LM has all the trigrams of a set that the training transcripts lack. No other LM comes near that.
        """
        unseen = [set[Run]().union(*(_runs_of(3, run) for _, run in each)) for each in self._sets]
        for words in train:
            trained = _runs_of(3, _run(words))
            for each in unseen:
                each -= trained
        wanted = set[Run]().union(*unseen)
        listed = wanted.intersection(map(_run, trigrams))
        for each in unseen:
            if len(each) >= _FEWEST_TELLING_TRIGRAMS and (count := len(each & listed)) >= _TELLING_SHARE * len(each):
                raise EspressoError(
                    f"{lm} was trained on the transcripts of dev or test: it has {count} of the {len(each)} trigrams "
                    f"that only they have, such as '{' '.join(min(each & listed))}'.",
                    "Give the text that it was trained on as --mix, which removes those transcripts.",
                )
