#!/usr/bin/env python3
"""Write AN4's training set as two corpora, whose WERs docs/benchmarks.md compares.

separate/  a folder for each speaker, with a .wav and a .txt for each utterance
joined/    one recording for each speaker, with a TextGrid, an ELAN file or an SRT file in turn
"""

import re
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

from espresso_ext import cli
from espresso_ext.importing.annotations.tiers import Interval, Tier
from espresso_ext.importing.annotations.writing import write_tiers

RATE = 16000


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("an4", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    files = (args.an4 / "etc/an4_train.fileids").read_text().split()
    lines = (args.an4 / "etc/an4_train.transcription").read_text().splitlines()
    speakers = defaultdict(list)
    for name, line in sorted(zip(files, lines, strict=True)):
        speakers[Path(name).parent.name].append((args.an4 / f"wav/{name}.wav", re.sub(r"</?s>|\(.*?\)", "", line)))

    random, joined = np.random.default_rng(0), args.out_dir / "joined"
    joined.mkdir(parents=True)
    for (speaker, utterances), suffix in zip(speakers.items(), cycle([".TextGrid", ".eaf", ".srt"])):
        (folder := args.out_dir / "separate" / speaker).mkdir(parents=True)
        pieces, intervals = [], []
        for file, text in utterances:
            (folder / file.name).symlink_to(file.absolute())
            (folder / f"{file.stem}.txt").write_text(text)
            pieces.append(random.normal(0, 10, int(random.uniform(0.2, 2) * RATE)).astype(np.int16))
            start = sum(map(len, pieces)) / RATE
            pieces.append(soundfile.read(file, dtype="int16")[0])
            intervals.append(Interval(start, sum(map(len, pieces)) / RATE, text.strip()))
        soundfile.write(joined / f"{speaker}.wav", np.concatenate(pieces), RATE)
        write_tiers(joined / f"{speaker}{suffix}", [Tier(speaker, intervals)], intervals[-1].end)


if __name__ == "__main__":
    cli.run(main)
