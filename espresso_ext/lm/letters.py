"""Words as a CTC model writes them, and the n-grams with which a graph spells a word that its LM lacks.

A spelt word is a run of pieces, such as `c@@ @@a@@ @@t`. Kaldi takes each piece for a word, so its search, lattices
and rescoring need no change, and `whole_words` joins the pieces again. A word of one letter is its own piece.
"""

import math
import random
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.lm.arpa import SENTENCE_MARKS, UNKNOWN, Entry, arpa_entries, read_unigrams
from espresso_ext.lm.mixture import Mixture
from espresso_ext.runtime.files import write_lines

SPELLING = "spelling.arpa"
"""The pieces' n-grams, in a CTC lang dir and its graph dirs. They are added to any LM of words."""
_JOINT = "@@"
_LETTER = re.compile(r"^<.+>$|^\[.+\]$|.")
_HANGUL = re.compile("[\uac00-\ud7a3]+")
_JAMO = re.compile("[\u1100-\u11ff]+")
_ORDER, _MOST_WORDS, _MOST_NGRAMS = 6, 100_000, 100_000


def letters_of(word: str) -> tuple[str, ...]:
    """The word's characters. A Hangul syllable has two or three letters, and a tag such as [noise] is one."""
    return tuple(_LETTER.findall(_HANGUL.sub(lambda found: unicodedata.normalize("NFD", found[0]), word)))


def alphabet(words: Iterable[str]) -> list[str]:
    return sorted({letter for word in set(words) - {UNKNOWN} for letter in letters_of(word)})


def follows_piece(word: str) -> bool:
    return word.startswith(_JOINT)


def precedes_piece(word: str) -> bool:
    return word.endswith(_JOINT)


def piece_letters(words: Collection[str]) -> dict[str, str]:
    """The letter of each piece. A letter that is always a word by itself in `words`, as in Chinese, stays one."""
    inner = alphabet(word for word in words if len(letters_of(word)) > 1)
    joined = {piece: letter for letter in inner for piece in _pieces([letter] * 3)}
    return {letter: letter for letter in alphabet(words)} | joined


def _pieces(letters: Sequence[str]) -> list[str]:
    return f"{_JOINT} {_JOINT}".join(letters).split()


def whole_words(labels: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """The words of a decoder's output, each with the labels that it is made of."""
    first = 0
    for stop, label in enumerate(labels, 1):
        if stop < len(labels) and precedes_piece(label) and follows_piece(labels[stop]):
            continue
        word = "".join(each.removeprefix(_JOINT).removesuffix(_JOINT) for each in labels[first:stop])
        word = _JAMO.sub(lambda found: unicodedata.normalize("NFC", found[0]), word)
        yield word if stop > first + 1 else label, slice(first, stop)
        first = stop


def join_pieces(labels: Sequence[str]) -> list[str]:
    return [word for word, _ in whole_words(labels)]


def write_free_spelling(file: Path, pieces: Iterable[str]) -> None:
    """The pieces at no cost, so that the search takes the best letter of each frame."""
    _write(file, {(piece,): (0, 0) for piece in pieces})


def write_spelling(file: Path, pieces: Collection[str], words: Iterable[str], unknown_odds: float) -> None:
    """An n-gram model of how `words` are spelt. It is entered from the 1-grams of an LM, with these odds."""
    spelt = [each for word in sorted(words) if all(map(pieces.__contains__, each := _pieces(letters_of(word))))]
    sample = random.Random(0).sample(spelt, min(len(spelt), _MOST_WORDS))
    Mixture(sample, [], HeldOutText([])).write(file, pieces, _ORDER, _MOST_NGRAMS + len(pieces))
    grams: dict[tuple[str, ...], tuple[float, float]] = {}
    for weight, labels, backoff in arpa_entries(file):
        # The pieces show where a word begins and ends. So an n-gram with <s> replaces the shorter one without it.
        if "</s>" not in labels and (gram := tuple(label for label in labels if label != "<s>")):
            backoffs = grams.get(gram, (0, 0))[1] + sum(map(float, backoff))
            grams[gram] = float(weight), backoffs * precedes_piece(gram[-1])
    first = {(piece,): grams[piece,] for piece in pieces if not follows_piece(piece)}
    entry = math.log10(unknown_odds / sum(10**weight for weight, _ in first.values()))
    _write(file, grams | {gram: (weight + entry, backoff) for gram, (weight, backoff) in first.items()})


def _write(file: Path, grams: dict[tuple[str, ...], tuple[float, float]]) -> None:
    """An ARPA file of n-grams with their log probabilities and back-off weights."""
    sections: dict[int, list[str]] = {1: [f"0\t{mark}" for mark in SENTENCE_MARKS]}
    for gram, (weight, backoff) in grams.items():
        line = f"{weight:.6f}\t{' '.join(gram)}" + (f"\t{backoff:.6f}" if backoff else "")
        sections.setdefault(len(gram), []).append(line)
    counts = (f"ngram {order}={len(lines)}" for order, lines in sections.items())
    body = (line for order, lines in sections.items() for line in (f"\n\\{order}-grams:", *lines))
    write_lines(file, ["\\data\\", *counts, *body, "\n\\end\\"])


def spelling_entries(folder: Path, lm: Path) -> list[Entry]:
    """The n-grams that a CTC lang dir or graph dir adds to `lm`. A hybrid model's folder adds none."""
    if not (folder / SPELLING).exists():
        return []
    known = {*read_unigrams(lm), *SENTENCE_MARKS}
    return [entry for entry in arpa_entries(folder / SPELLING) if len(entry[1]) > 1 or entry[1][0] not in known]
