#!/usr/bin/env python3
"""Make AN4's data dirs, and copy its lexicon and unigram LM to <data_dir>/local.

The corpus has no dev set, so every tenth training speaker is held out.
"""

import re
import shutil
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.lm.lexicon import read_lexicon, write_lexicon
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines
from espresso_ext.runtime.ownership import publishing_file


def read_part(corpus: Path, part: str) -> list[Utterance]:
    transcription, fileids = (corpus / f"etc/an4_{part}.{kind}" for kind in ("transcription", "fileids"))
    if not transcription.exists():
        raise EspressoError(f"{transcription} is missing.", "Give AN4's folder as --corpus-dir, or run stage 0.")
    paths = {Path(line).name: Path(line) for _, line in read_lines(fileids)}
    utterances = []
    for number, line in read_lines(transcription):
        match = re.fullmatch(r"(.*)\((\S+)\)", line)
        if not match or match[2] not in paths:
            raise EspressoError(
                f"{transcription}, line {number}: {line[:80]!r} does not end in an unused (id) of {fileids.name}.",
                "Give both files the same utterances, once each.",
            )
        words = [re.sub(r"\(\d+\)$", "", word) for word in match[1].split() if word not in ("<s>", "</s>", "<sil>")]
        path = paths.pop(match[2])
        speaker = path.parent.name
        utterances.append(Utterance(f"{speaker}-{path.name}", speaker, corpus / f"wav/{path}.wav", words))
    if paths:
        raise EspressoError(f"{transcription} lacks {min(paths)}.", f"Add its line, or remove it from {fileids.name}.")
    return utterances


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    corpus, data = args.corpus_dir, args.data_dir

    train, test = read_part(corpus, "train"), read_part(corpus, "test")
    speakers = sorted({each.speaker for each in train})
    held_out = speakers[9::10] or speakers[-1:]
    write_data_dir(data / "train", (each for each in train if each.speaker not in held_out))
    write_data_dir(data / "dev", (each for each in train if each.speaker in held_out))
    write_data_dir(data / "test", test)
    write_lexicon(data / "local/lexicon.txt", read_lexicon(corpus / "etc/an4.dic"))
    with publishing_file(data / "local/lm.arpa") as lm:
        shutil.copyfile(corpus / "etc/an4.lm", lm)


if __name__ == "__main__":
    cli.run(main)
