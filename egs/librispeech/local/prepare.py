#!/usr/bin/env python3
"""Make LibriSpeech's data dirs from lhotse's manifests, which go to <data_dir>/local/manifests.

The mini subset has no test set, so every second speaker of its dev set is moved to one.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora import make_manifests, read_part
from espresso_ext.data.corpora.librispeech import SUBSETS, parts_of
from espresso_ext.data.datadir import same_utterances, write_data_dir
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.output import Result
from espresso_ext.runtime.values import whole_number


def check_part(folder: Path) -> list[Path]:
    """Check that the part's audio and transcripts match, and return its files. lhotse would skip a mismatch."""
    if not (transcripts := list(folder.glob("*/*/*.trans.txt"))):
        raise EspressoError(
            f"{folder} is missing, or has no transcripts.",
            "Run stage 0, or give the folder of the parts as --corpus-dir.",
        )
    audio = list(folder.glob("*/*/*.flac"))
    transcribed = [key for file in transcripts for key in read_table(file, "id words...")]
    same_utterances([file.stem for file in audio], f"the audio of {folder}", transcribed, "its transcripts")
    return transcripts + audio


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--subset", choices=SUBSETS, default="mini", help="the training set")
    parser.add_argument("--nj", type=whole_number(1, 1024), default=1, help="number of parallel threads")
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    corpus, parts, manifests = args.corpus_dir.absolute(), parts_of(args.subset), args.data_dir / "local/manifests"
    corpus = corpus / "LibriSpeech" if (corpus / "LibriSpeech").is_dir() else corpus

    def prepare(folder: Path) -> Result:
        from lhotse.recipes import prepare_librispeech

        prepare_librispeech(corpus, dataset_parts=parts, output_dir=folder, num_jobs=args.nj)
        return {}

    make_manifests(corpus, parts, [file for part in parts for file in check_part(corpus / part)], prepare, manifests)
    sets = {
        name: [each for part in own for each in read_part(manifests, "librispeech", part)]
        for name, own in SUBSETS[args.subset].items()
    }
    if "test" not in sets:
        speakers = sorted({each.speaker for each in sets["dev"]})
        if len(speakers) < 2:
            raise EspressoError(f"{corpus}/dev-clean-2 has one speaker.", "Give two or more, for dev and for test.")
        sets["test"] = [each for each in sets["dev"] if each.speaker in speakers[1::2]]
        sets["dev"] = [each for each in sets["dev"] if each.speaker in speakers[::2]]
    for name, utterances in sets.items():
        write_data_dir(args.data_dir / name, utterances)


if __name__ == "__main__":
    cli.run(main)
