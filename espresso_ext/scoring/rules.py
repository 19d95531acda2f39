"""The rules that turn a reference or a hypothesis into the words that are scored."""

import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

import regex

from espresso_ext.data.corpora import gigaspeech
from espresso_ext.data.text import normalize
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, read_lines

RULES: dict[str, Callable[[list[str]], list[str]]] = {"none": list, "gigaspeech": gigaspeech.scored_words}
EQUIVALENTS_HELP = "a file with spellings that count as the same on each line: single letters, or whole words"
_FORM = "Write two or more single letters, or single words, on each line, as in `ok okay`."


class Rules:
    """A corpus's own rules, by their name in `RULES`, and then a file of equivalent spellings."""

    def __init__(self, name: str = "none", equivalents: Path | None = None) -> None:
        self.name, self._file = name, equivalents
        self._letters: dict[int, str] = {}
        self._words: dict[str, str] = {}
        self._lines = list(_read(equivalents)) if equivalents else []
        of_letters = {number for number, spellings in self._lines if all(len(each) == 1 for each in spellings)}
        line_of: dict[str, int] = {}
        # The letters come first, because the words are looked up after their letters have been replaced.
        for number, spellings in sorted(self._lines, key=lambda line: line[0] not in of_letters):
            if number in of_letters:
                self._letters |= {ord(each): spellings[0] for each in spellings[1:]}
            else:
                spellings = [each.translate(self._letters) for each in spellings]
                self._words |= dict.fromkeys(spellings[1:], spellings[0])
            for each in spellings:
                if (other := line_of.setdefault(each, number)) != number:
                    raise EspressoError(
                        f"{equivalents}, line {number}: {each} is on line {other} too.", "Join the two."
                    )

    def __call__(self, words: list[str]) -> list[str]:
        return self.unify(RULES[self.name](words))

    def unify(self, words: list[str]) -> list[str]:
        """Give each word the first of its equivalent spellings, whatever its letter case."""
        return list(map(self._unified, words)) if self._lines else words

    def _unified(self, word: str) -> str:
        lower = unicodedata.normalize("NFC", word.lower())
        first = self._words.get(lettered := lower.translate(self._letters), lettered)
        if first == lower:
            return word
        return first.upper() if word.isupper() else first.capitalize() if word[0].isupper() else first

    def inputs(self) -> dict[str, str]:
        return {"equivalents": digest([each for _, each in self._lines], [self._file])} if self._file else {}

    def notes(self) -> list[str]:
        return (
            [f"Spellings that count as the same: {some('='.join(each) for _, each in self._lines)}."]
            if self._file
            else []
        )


def _read(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the spellings of each line. A # starts a comment."""
    if not file.is_file():
        raise EspressoError(f"--equivalents {file} is not a file.", _FORM)
    is_empty = True
    for number, line in read_lines(file):
        text = unicodedata.normalize("NFC", line.partition("#")[0].lower().replace("\u2019", "'")).strip()
        cells = regex.split(r"[\t,;=|]" if regex.search(r"[\t,;=|]", text) else r"\s", text)
        if not (spellings := [spelling for cell in cells if (spelling := cell.strip().strip('"'))]):
            continue
        if len(spellings) < 2 or not all(len(each.split()) == 1 and normalize(each) for each in spellings):
            raise EspressoError(f"{file}, line {number}: {line[:80]!r}.", _FORM)
        is_empty = False
        yield number, spellings
    if is_empty:
        raise EspressoError(f"{file} has no spellings.", _FORM)
