"""Guessing pronunciations in any language, with a joint-sequence model that is trained on a lexicon.

graphones.py aligns each letter with a run of phones. A Kneser-Ney 7-gram is trained on these pairs, and a beam search
finds a new word's likeliest pairs (Bisani and Ney, 2008; Novak, Minematsu and Hirose, 2016).
"""

import re
import unicodedata
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, filterfalse

import numpy as np
from more_itertools import chunked, map_reduce

from espresso_ext.data.text import graphemes
from espresso_ext.lm.backoff import END, FIRST_WORD, Runs, Table, kneser_ney
from espresso_ext.lm.graphones import Entry, Spelling, align
from espresso_ext.lm.lexicon import Lexicon, Pronunciation, in_lower_case

_ORDER = 7
_DISCOUNTS = np.array([0, 0.8, 1.2, 1.5])
"""What is taken from an n-gram's count of 0, 1, 2, and 3 or more."""
_BEAM = 10
_RUNS_PER_LETTER = 24
_BATCH_WORDS = 500
_MOST_LETTERS, _MOST_PHONES = 40, 80
_MOST_VARIANTS = 3
_MOST_GUESSED_LETTERS = 100
_SAMPLED_ENTRIES, _ENTRIES_PER_RUN, _RUN_LENGTHS, _WORDS_PER_GUESS = 500, 4, (1, 3, 4, 5), 40
_NO_CHOICE = -1
_ACCENT = re.compile("[\u0300-\u036f]")
_is_tag = re.compile(r"<.*>|\[.*\]|\{.*\}|\+\+.*\+\+|!SIL").fullmatch


def guess_pronunciations(lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
    """Pronunciations, in the lexicon's own phones, for those of `words` that it lacks.

    A word that the lexicon has in another letter case gets that entry's pronunciations. Any other gets one guess.
    The result leaves out what cannot be guessed: tags such as <noise>, and words with a letter that the lexicon never
    has, even without its accent. It also leaves out numbers, unless the lexicon spells its words by their letters.
    """
    missing = sorted({word for word in words if word and word not in lexicon and not _is_tag(word)})
    if not missing:
        return {}
    known = in_lower_case({word: lexicon[word] for word in sorted(filterfalse(_is_tag, lexicon))})
    guesses = {word: list(known[word.lower()]) for word in missing if word.lower() in known}

    examples = _examples(known)
    letters = {letter for spelling, _ in examples for letter in spelling}
    spellings = {word: spelling for word in missing if word not in guesses and (spelling := _spell(word, letters))}
    if all(spelling == phones for spelling, phones in examples):
        return guesses | {word: [spelling] for word, spelling in spellings.items()}
    spellings = {word: spelling for word, spelling in spellings.items() if any(map(str.isalpha, word))}
    if spellings:
        said = _JointSequenceModel(examples).pronounce(spellings.values())
        guesses |= {word: [said[spelling]] for word, spelling in spellings.items() if said[spelling]}
    return guesses


def similar_entries(lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
    """The part of a large lexicon from which a few words are guessed in a fraction of the time.

    It has some entries for each run of letters in the words, and a sample of the others.
    """
    spellings = {f"\n{word.lower()}\n" for word in words}
    if len(lexicon) <= 2 * _SAMPLED_ENTRIES or len(spellings) * _WORDS_PER_GUESS > len(lexicon):
        return lexicon
    entries = sorted(lexicon, key=lambda word: zlib.crc32(word.encode()))
    lowered = [word.lower() for word in entries]
    text, starts = "\n".join(["", *lowered, ""]), list(accumulate((len(word) + 1 for word in lowered), initial=0))
    chosen = set(range(_SAMPLED_ENTRIES))
    for run in {each[at : at + n] for each in spellings for n in _RUN_LENGTHS for at in range(len(each) - n + 1)}:
        place = -1
        for _ in range(_ENTRIES_PER_RUN if run.strip() else 0):
            if (place := text.find(run, place + 1)) < 0:
                break
            chosen.add(bisect_right(starts, place) - 1)
    return {entries[number]: lexicon[entries[number]] for number in sorted(chosen)}


def character_pronunciations(lexicon: Lexicon, compounds: Sequence[tuple[list[str], Pronunciation]]) -> Lexicon:
    """For a script without spaces: the commonest pronunciations of the characters that have no entry in `lexicon`.

    Each compound is the characters of a longer word, with that word's pronunciation.
    """
    entries = list(filter(_is_short, ((tuple(characters), phones) for characters, phones in compounds)))
    if all(character in lexicon for characters, _ in entries for character in characters):
        return {}
    entries += filter(_is_short, (((word,), phones) for word, variants in lexicon.items() for phones in variants))
    found: dict[str, Counter[Pronunciation]] = defaultdict(Counter)
    for character, phones in chain.from_iterable(align(entries)):
        if phones and character not in lexicon:
            found[character][phones] += 1
    return {key: [phones for phones, _ in counts.most_common(_MOST_VARIANTS)] for key, counts in found.items()}


def _is_short(entry: Entry) -> bool:
    """A long entry is not trained on, since the cost of aligning it is quadratic in its length."""
    spelling, phones = entry
    return 0 < len(spelling) <= _MOST_LETTERS and 0 < len(phones) <= _MOST_PHONES


def _examples(lexicon: Lexicon) -> list[Entry]:
    """The entries to learn from. A phone that stands only for whole words, as in `sil SIL`, is no sound of a letter."""
    entries = [(graphemes(word), phones) for word, variants in lexicon.items() for phones in variants]
    sounds = {phone for spelling, phones in entries if len(phones) > 1 or len(spelling) < 3 for phone in phones}
    return [(spelling, phones) for spelling, phones in filter(_is_short, entries) if phones[0] in sounds]


def _spell(word: str, letters: set[str]) -> Spelling:
    """The word in these letters, or nothing if that is impossible. A letter that is not among them loses its accent."""
    spelling = tuple(
        letter if letter in letters else _ACCENT.sub("", unicodedata.normalize("NFD", letter))
        for letter in graphemes(word)
    )
    return spelling if letters.issuperset(spelling) and len(spelling) <= _MOST_GUESSED_LETTERS else ()


class _JointSequenceModel:
    def __init__(self, examples: Sequence[Entry]) -> None:
        paths = align(examples)
        graphones = [graphone for graphone, _ in Counter(chain.from_iterable(paths)).most_common()]
        tokens = {graphone: token for token, graphone in enumerate(graphones, FIRST_WORD)}
        sentences = Runs.of_sentences([[tokens[graphone] for graphone in path] for path in paths])
        table = Table([sentences], FIRST_WORD + len(graphones), _ORDER)
        self._ngrams = kneser_ney(table, table.ending[0], _ORDER, _DISCOUNTS)
        self._runs: list[Pronunciation] = [*[()] * FIRST_WORD, *(run for _, run in graphones)]
        self._is_spoken = np.array([bool(run) for run in self._runs])
        # Each letter's commonest graphones. A row is filled up with _NO_CHOICE.
        self._choices: dict[str, list[int]] = defaultdict(lambda: [_NO_CHOICE] * _RUNS_PER_LETTER)
        for (letter, _), token in tokens.items():
            if _NO_CHOICE in (row := self._choices[letter]):
                row[row.index(_NO_CHOICE)] = token

    def pronounce(self, spellings: Iterable[Spelling]) -> dict[Spelling, Pronunciation]:
        said = {}
        for words in map_reduce(spellings, len).values():
            for batch in chunked(words, _BATCH_WORDS):
                paths = self._search(np.array([[self._choices[letter] for letter in word] for word in batch]))
                for word, path in zip(batch, paths.tolist(), strict=True):
                    said[word] = tuple(phone for token in path for phone in self._runs[token])
        return said

    def _search(self, choices: np.ndarray) -> np.ndarray:
        """A beam search, from [words, letters, choices] tokens to each word's best [words, letters] tokens."""
        words: np.ndarray = np.arange(len(choices))  # The word of each hypothesis.
        paths: np.ndarray = np.zeros((len(words), 0), int)
        scores = np.zeros(len(words))
        states = self._ngrams.start(len(words))
        for options in choices.transpose(1, 0, 2):
            parents, columns = np.nonzero(options[words] != _NO_CHOICE)
            words = words[parents]
            tokens = options[words, columns]
            states, probabilities = self._ngrams.advance(states[parents], tokens)
            scores = scores[parents] + np.log(probabilities)
            kept = _best_of_each(words, scores, _BEAM)
            words, scores, states = words[kept], scores[kept], states[kept]
            paths = np.column_stack([paths[parents[kept]], tokens[kept]])
        scores += np.log(self._ngrams.advance(states, np.full(len(words), END))[1])
        scores[~self._is_spoken[paths].any(1)] = -np.inf
        return paths[_best_of_each(words, scores, 1)]


def _best_of_each(words: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of each word's `count` best hypotheses. `words` is sorted."""
    ranks = np.arange(len(words)) - np.searchsorted(words, words)
    return np.lexsort((-scores, words))[ranks < count]
