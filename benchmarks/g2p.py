#!/usr/bin/env python3
"""Score guessed pronunciations of 5,000 held-out CMUdict words, with the stress marks removed.

The words are shuffled with a fixed seed. The first 5,000 are the test set, the next 5,000 are the dev set, and the
model is trained on the rest. A guess is scored against the nearest of the word's pronunciations.
docs/benchmarks.md has the figures.
"""

import random
import resource
import time

from kaldialign import edit_distance

from espresso_ext import cli
from espresso_ext.lm.english import cmu_lexicon
from espresso_ext.lm.g2p import guess_pronunciations

HELD_OUT = 5000


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--set", choices=("dev", "test"), default="test", help="the words to score; tune on dev only")
    parser.add_argument("--train-words", type=cli.positive, help="train on only this many words")
    args = parser.parse_args()
    lexicon = cmu_lexicon()
    words = sorted(lexicon)
    random.Random(0).shuffle(words)
    scored = words[:HELD_OUT] if args.set == "test" else words[HELD_OUT : 2 * HELD_OUT]
    train = {word: lexicon[word] for word in words[2 * HELD_OUT :][: args.train_words]}

    start = time.process_time()
    guesses = guess_pronunciations(train, scored)
    seconds = time.process_time() - start

    nearest = [
        min((edit_distance(truth, guesses.get(word, [()])[0])["total"], len(truth)) for truth in lexicon[word])
        for word in scored
    ]
    errors, lengths = zip(*nearest, strict=True)
    print(f"trained on {len(train)} words; guessed {len(guesses)} of {len(scored)} {args.set} words")
    print(f"phone errors {sum(errors) / sum(lengths):.2%}; wrong words {sum(map(bool, errors)) / len(errors):.2%}")
    print(
        f"{seconds:.1f} s of processor time; peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
    )


if __name__ == "__main__":
    cli.run(main)
