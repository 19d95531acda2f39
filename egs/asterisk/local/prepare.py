#!/usr/bin/env python3
"""Make the data dirs of Asterisk's prompts.

There is one speaker, so the split is by wording: prompts with the same words share a set.
"""

import re
import zlib
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.english import split_sentences
from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import read_lines
from espresso_ext.runtime.ownership import publish_lines

SPEAKER = "allison"
SETS = ["dev"] * 3 + ["test"] * 3 + ["train"] * 14

# Misspellings in the published text, and text that the speaker says in another way than the general rules give.
REWRITES = {
    "Un-indentified or witheld": "unidentified or withheld",
    "exclaimation": "exclamation",
    "fourtieth": "fortieth",
    "represenatives": "representatives",
    "umute": "unmute",
    "H.323": "H 3 2 3",
    "1234": "1 2 3 4",
    "4242": "4 2 4 2",
    "8500": "8 5 0 0",
    "500": "5 0 0",
    "600": "6 0 0",
    "www.asterisk.org": "W W W dot asterisk dot org",
    "or IAX": "or I A X",
    "IVR": "I V R",
    "IAX": "eeks",
    "MGCP": "M G C P",
    "PBX": "P B X",
    "USB": "U S B",
    "A.M.": "A M",
    "P.M.": "P M",
    "*": " star ",
    "#": " pound ",
}


def read_prompts(corpus: Path) -> dict[str, list[list[str]]]:
    """Each prompt's sentences. Brackets hold notes and tones, which nobody says."""
    listing = corpus / "core-sounds-en.txt"
    if not listing.exists():
        raise EspressoError(f"{listing} is missing.", "Run stage 0, or give the prompts' folder as --corpus-dir.")
    prompts = {}
    for number, line in read_lines(listing):
        if line.startswith(";"):
            continue
        name, colon, text = (part.strip() for part in line.partition(":"))
        if not colon or name in prompts or len(name.split()) != 1:
            raise EspressoError(f"{listing}, line {number}: {line[:80]!r}.", "Write `name: text`, once for each name.")
        text = re.sub(r"\[.*?\]|\(.*?\)|<.*?>", " ", text)
        for written, spoken in REWRITES.items():
            text = text.replace(written, spoken)
        prompts[name] = split_sentences(text)
    return prompts


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    corpus, data = args.corpus_dir, args.data_dir

    prompts = read_prompts(corpus)
    recordings = {str(file.relative_to(corpus).with_suffix("")): file for file in corpus.rglob("*.wav")}
    reasons = dict.fromkeys(recordings.keys() - prompts.keys(), "no text")
    reasons |= dict.fromkeys(prompts.keys() - recordings.keys(), "no recording")
    reasons |= {name: "no speech" for name, sentences in prompts.items() if not sentences}
    publish_lines(data / "local/left_out.txt", (f"{name} {reason}" for name, reason in sorted(reasons.items())))
    for reason in sorted(set(reasons.values())):
        names = sorted(name for name in reasons if reasons[name] == reason)
        warn(f"left out {len(names)} with {reason}: {some(names, 3)}. See {data / 'local/left_out.txt'}.")

    sets: dict[str, dict[str, Utterance]] = {part: {} for part in SETS}
    for name in sorted(prompts.keys() - reasons.keys()):
        words = [word for sentence in prompts[name] for word in sentence]
        part = SETS[zlib.crc32(" ".join(words).encode()) % len(SETS)]
        sets[part][name] = Utterance(f"{SPEAKER}-{name.replace('/', '-')}", SPEAKER, recordings[name], words)
    for part, utterances in sets.items():
        write_data_dir(data / part, utterances.values())


if __name__ == "__main__":
    cli.run(main)
