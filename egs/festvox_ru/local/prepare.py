#!/usr/bin/env python3
"""Make the data dirs of festvox-ru.

Its sentences follow each other through novels, so neighbours share names and rare words. They are therefore cut, in
order, into 40 stretches. Of every ten stretches, the third is for dev and the eighth for test.
"""

# ruff: noqa: RUF001

import re
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.data.text import normalize
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines

SPEAKER = "nsh"
STRETCHES = 40
HELD_OUT = {2: "dev", 7: "test"}

# The text was written for a synthesizer. A + precedes a stressed vowel, and these words are spelt as they sound.
REWRITES = {
    "н+ебыло": "не было",
    "н+аспину": "на спину",
    "з+аногу": "за ногу",
    "д+осмерти": "до смерти",
    "м+аленькии": "маленькие",
    " иё,": " её,",
    "св+ерх неожиданный": "сверхнеожиданный",
    "+эрц, герцогиня": "эрцгерцогиня",
    "+": "",
}


def read_sentences(corpus: Path) -> dict[str, list[str]]:
    """Each recording's words. Hyphens split a word, as they do in the LM's word list and in other systems' output."""
    listing = corpus / "etc/txt.done.data"
    if not listing.exists():
        raise EspressoError(f"{listing} is missing.", "Run stage 0, or give the voice's folder as --corpus-dir.")
    sentences = {}
    for number, line in read_lines(listing):
        found = re.fullmatch(r'\(\s*(\w+)\s+"(.*)"\s*\)', line.strip())
        if not found or found[1] in sentences:
            raise EspressoError(
                f"{listing}, line {number}: {line[:80]!r}.", 'Write `( name "text" )`, once for each name.'
            )
        name, text = found.groups()
        for written, usual in REWRITES.items():
            text = text.replace(written, usual)
        sentences[name] = normalize(text)
    if len(sentences) < STRETCHES:
        raise EspressoError(f"{listing} has only {len(sentences)} sentences.", "Give the whole corpus.")
    return sentences


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()

    sentences = read_sentences(args.corpus_dir)
    sets: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    for index, (name, words) in enumerate(sorted(sentences.items())):
        part = HELD_OUT.get(index * STRETCHES // len(sentences) % 10, "train")
        sets[part].append(Utterance(f"{SPEAKER}-{name}", SPEAKER, args.corpus_dir / f"wav/{name}.wav", words))
    for part, utterances in sets.items():
        write_data_dir(args.data_dir / part, utterances)


if __name__ == "__main__":
    cli.run(main)
