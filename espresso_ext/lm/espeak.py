"""Pronunciations from the program espeak-ng, as IPA phones without stress."""

import shutil
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import regex

from espresso_ext.lm.lexicon import Lexicon, Pronunciation, add_variants
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.launcher import available_cores

_BATCH = 2000
_is_word = regex.compile(r"\p{L}[\p{L}\p{M}'\u200c\u200d-]{0,59}").fullmatch
_SWITCH = regex.compile(r"\([a-z0-9-]+\)")
_NOT_A_SOUND = regex.compile(r"[^\p{L}\p{M}\p{N}?]|[\u02c8\u02cc]")  # A sound that has no IPA symbol is written ??.
_MOST_PHONES_PER_LETTER = 8
"""With more than these, espeak-ng is reading out the names or numbers of characters."""


class Espeak:
    def __init__(self, language: str | None) -> None:
        if not language:
            raise EspressoError(
                "--lexicon espeak needs the corpus's language.", "Give --language, such as --language ru."
            )
        if not shutil.which("espeak-ng"):
            raise EspressoError(
                "--lexicon espeak needs the program espeak-ng, which is not on the PATH.",
                "Install it, as with `sudo apt-get install espeak-ng`. Without root, build it from its source with a "
                "prefix in your home folder, and add that bin/ to the PATH.",
            )
        # Even when it is quiet it makes the sound, and fast speech without a final pause is less of that.
        self._command = ["espeak-ng", "-q", "-z", "-s", "400", "-b", "1", "--ipa", "--sep=_", "-v", language]
        if (tried := self._run([])).returncode:
            raise EspressoError(
                f"espeak-ng cannot speak the language {language}: {tried.stderr.strip()[:200]}",
                "`espeak-ng --voices` lists its languages. Without --lexicon, each word is spelt by its letters.",
            )
        banner = subprocess.run(["espeak-ng", "--version"], capture_output=True, text=True).stdout
        self.version = banner.partition("Data at")[0].strip()

    def lexicon(self, words: Iterable[str]) -> Lexicon:
        """The pronunciations of those words that it can say. Numbers and tags are not among them."""
        sayable = sorted(filter(_is_word, words))
        # A letter on its own is read as its name. Before another word, it can be a word such as Czech v.
        texts = [(word, f"{word} {word}") for word in sayable if len(word) == 1] + [(word, word) for word in sayable]
        lines = [text.lower() for _, text in texts]  # Capitals could be taken for an acronym.
        with ThreadPoolExecutor(available_cores()) as pool:
            batches = pool.map(self._say, (lines[at : at + _BATCH] for at in range(0, len(lines), _BATCH)))
        lexicon: Lexicon = {}
        for (word, text), said in zip(texts, (line for batch in batches for line in batch), strict=True):
            if phones := _phones(word, said if text == word else said.strip().partition(" ")[0]):
                add_variants(lexicon, word, [phones])
        return lexicon

    def _say(self, lines: list[str]) -> list[str]:
        """A line of phones for each line. One that crashes the program, or that it splits, gets an empty line."""
        done = self._run(lines)
        if not done.returncode and len(said := done.stdout.splitlines()) == len(lines):
            return said
        half = len(lines) // 2
        return self._say(lines[:half]) + self._say(lines[half:]) if half else [""]

    def _run(self, lines: list[str]) -> subprocess.CompletedProcess[str]:
        text = "".join(f"{line}\n" for line in lines)
        return subprocess.run(self._command, input=text, capture_output=True, encoding="utf-8", errors="replace")


def _phones(word: str, said: str) -> Pronunciation:
    """espeak-ng switches to English for a loanword in Latin letters, but also to name the letters of other scripts."""
    if _SWITCH.search(said) and regex.search(r"(?!\p{Latin})\p{L}", word):
        return ()
    fields = regex.split(r"[_\s]", _SWITCH.sub("", said))
    phones = tuple(phone for field in fields if (phone := _NOT_A_SOUND.sub("", field)))
    return phones if len(phones) <= _MOST_PHONES_PER_LETTER * len(word) else ()
