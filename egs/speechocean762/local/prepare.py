#!/usr/bin/env python3
"""Make speechocean762's data dirs, and write the CMU dictionary to <data_dir>/local/lexicon.txt.

The corpus has no dev set, so every tenth training speaker, in order of age, is held out. Its own lexicon is not
used, because it lists the words of the test set.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir, Tables, keep, same_utterances, write_tables
from espresso_ext.data.tables import read_table
from espresso_ext.lm.english import cmu_lexicon
from espresso_ext.lm.lexicon import write_lexicon
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.ownership import publishing

ADULT_AGE = 18


def read_part(corpus: Path, part: str) -> Tables:
    folder = corpus / part
    if not (folder / "spk2age").exists():
        raise EspressoError(
            f"{folder}/spk2age is missing.", "Give the corpus's folder as --corpus-dir, or run stage 0."
        )
    source = DataDir(folder)
    speakers = source.speakers()
    by_speaker = {name: read_table(folder / name, "speaker value") for name in ("spk2age", "spk2gender")}
    for name, table in by_speaker.items():
        same_utterances(table, folder / name, set(speakers.values()), folder / "utt2spk")
    ages = by_speaker["spk2age"]
    if bad := [speaker for speaker, age in ages.items() if not age.isdecimal()]:
        raise EspressoError(f"{folder}/spk2age, speaker {bad[0]}: {ages[bad[0]]!r} is not an age.", "Give whole years.")
    return by_speaker | {
        "wav.scp": {key: str((corpus / audio.source).resolve()) for key, audio in source.audio.items()},
        "text": {key: " ".join(words).lower() for key, words in source.text().items()},
        "utt2spk": speakers,
        "spk2age_group": {speaker: "adult" if int(age) >= ADULT_AGE else "child" for speaker, age in ages.items()},
    }


def of_speakers(tables: Tables, speakers: set[str]) -> Tables:
    return keep(tables, [key for key, speaker in tables["utt2spk"].items() if speaker in speakers])


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()

    train, test = (read_part(args.corpus_dir, part) for part in ("train", "test"))
    by_age = sorted(train["spk2age"], key=lambda speaker: (int(train["spk2age"][speaker]), speaker))
    held_out = set(by_age[4::10] or by_age[-1:])
    sets = {"train": of_speakers(train, set(by_age) - held_out), "dev": of_speakers(train, held_out), "test": test}
    for name, tables in sets.items():
        with publishing(args.data_dir / name) as staged:
            write_tables(staged, tables)
    write_lexicon(args.data_dir / "local/lexicon.txt", cmu_lexicon())


if __name__ == "__main__":
    cli.run(main)
