#!/usr/bin/env python3
"""How well a recognizer hears words that it was given by `with_words`, compared with having always known them.

Some content words of the data dir are taken out of the lexicon and the LM, the graph is compiled without them, and they
are given back as a list with no pronunciations. A content word has four letters or more, and is not among the LM's 150
commonest. The other words' errors include every insertion. The acoustic scores are computed once, on whole utterances.
"""

import random
import shutil
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

import kaldialign

from espresso_ext import Recognizer, cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi import nbest
from espresso_ext.kaldi.graph import LMS
from espresso_ext.kaldi.lang import LEXICON
from espresso_ext.lm.arpa import SENTENCE_MARKS, read_unigrams, rename_words
from espresso_ext.recognition.new_words import DEFAULT_BOOST
from espresso_ext.recognition.packing import find_recognizer, require_lexicon
from espresso_ext.runtime.files import link_or_copy, read_lines, write_lines

_COMMONEST, _FEWEST_LETTERS = 150, 4


def choose_words(texts: list[list[str]], unigrams: dict[str, float], count: int, seed: int) -> list[str]:
    rare = sorted(unigrams, key=unigrams.__getitem__, reverse=True)[_COMMONEST:]
    spoken = {word for words in texts for word in words if word.isalpha() and len(word) >= _FEWEST_LETTERS}
    candidates = sorted(spoken.intersection(rare))
    return random.Random(seed).sample(candidates, min(count, len(candidates)))


def count(texts: list[list[str]], heard: dict[str, list], listed: Collection[str]) -> tuple[int, int]:
    """The occurrences of the listed words that are right, and the errors on all the others."""
    right = errors = 0
    for number, words in enumerate(texts):
        for said, word in kaldialign.align(words, [each.word for each in heard.get(str(number), [])], ""):
            right += said in listed and word == said
            errors += said not in listed and word != said
    return right, errors


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--count", type=cli.positive, default=200, help="the words to take out")
    parser.add_argument("--seed", type=int, default=0, help="chooses them")
    parser.add_argument("--boost", type=float, action="append", help=f"may be repeated (default: {DEFAULT_BOOST})")
    parser.add_argument("--neural-lm", type=cli.boolean, default=True, help="false leaves out any neural rescoring")
    parser.add_argument("recognizer")
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    source, data = find_recognizer(args.recognizer), DataDir(args.data_dir)
    require_lexicon(source, "take new words")
    [lm] = (source / name for name in LMS if (source / name).exists())
    texts, unigrams = list(map(data.text().__getitem__, data.audio)), read_unigrams(lm)
    words = choose_words(texts, unigrams, args.count, args.seed)
    listed = set(words)
    with tempfile.TemporaryDirectory() as scratch:
        # A larger n-gram LM would not outlast the new graph, so neither side has it.
        left_out = shutil.ignore_patterns("G.carpa", *([] if args.neural_lm else [nbest.SETTINGS]))
        folder, smaller_lm = Path(scratch, "recognizer"), Path(scratch, "lm.arpa")
        shutil.copytree(source, folder, ignore=left_out, copy_function=lambda a, b: link_or_copy(Path(a), Path(b)))
        write_lines(
            folder / LEXICON, (line for _, line in read_lines(source / LEXICON) if line.split()[0] not in listed)
        )
        rename_words(lm, {word: word for word in [*unigrams, *SENTENCE_MARKS] if word not in listed}, smaller_lm)
        whole = Recognizer.load(folder)
        smaller, scores = whole.with_lm(smaller_lm), list(whole.acoustic_scores(list(data.audio.values())))

        occurrences = sum(word in listed for each in texts for word in each)
        print(f"{len(words)} words, with {occurrences} of the {sum(map(len, texts))} occurrences\n")
        print("| the words | right | of the first row | other words' errors | change | seconds to add |")
        print("|---|---|---|---|---|---|")
        first = count(texts, whole.decoder(scores), listed)

        def show(name: str, counts: tuple[int, int], seconds: str = "") -> None:
            right, errors = counts
            change = errors / max(first[1], 1) - 1
            print(
                f"| {name} | {right} | {right / max(first[0], 1):.1%} | {errors} | {change:+.1%} | {seconds} |",
                flush=True,
            )

        show("never taken out", first)
        for boost in args.boost or [DEFAULT_BOOST]:
            start = time.perf_counter()
            given = smaller.with_words(words, boost)
            seconds = time.perf_counter() - start
            show(f"given, with a boost of {boost:g}", count(texts, given.decoder(scores), listed), f"{seconds:.2f}")


if __name__ == "__main__":
    cli.run(main)
