#!/usr/bin/env python3
"""Download a subset of LibriSpeech into <folder>/LibriSpeech, or its lexicon and LMs into <folder>, from OpenSLR."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.download import download_file, download_tar, fetch_once
from espresso_ext.data.corpora.librispeech import SUBSETS, parts_of
from espresso_ext.runtime.errors import EspressoError


def download_part(url: str, part: str, folder: Path) -> None:
    corpus, archive = folder / "LibriSpeech", folder / f"{part}.tar.gz"
    # lhotse unpacks in place, and marks a whole part with this file.
    if archive.exists() and (corpus / part).exists() and not (corpus / part / ".completed").exists():
        raise EspressoError(
            f"{corpus / part} may be only partly unpacked from {archive}.",
            "Move the folder away to have it unpacked again. If it is whole, move the archive away.",
        )

    def fetch(work: Path) -> Path:
        download_tar(f"{url}/{archive.name}", work, archive)
        for file in work.glob("LibriSpeech/*.TXT"):  # The licence, and the lists of speakers and chapters.
            if not (corpus / file.name).exists():
                file.rename(corpus / file.name)
        (work / "LibriSpeech" / part / ".completed").touch()
        return work / "LibriSpeech" / part

    fetch_once(corpus / part, fetch)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default="https://www.openslr.org/resources", help="OpenSLR, or a mirror of it")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--subset", choices=SUBSETS, help="download the audio and transcripts of this subset")
    what.add_argument("--lm", help="download the lexicon, the smallest LM, and the LM of this name")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.lm:
        for name in ("librispeech-lexicon.txt", "3-gram.pruned.3e-7.arpa.gz", args.lm):
            download_file(f"{args.url}/11/{name}", args.folder / name)
            print(f"{args.folder / name}: there")
    else:
        for part in parts_of(args.subset):
            download_part(f"{args.url}/{31 if args.subset == 'mini' else 12}", part, args.folder)


if __name__ == "__main__":
    cli.run(main)
