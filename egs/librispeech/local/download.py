#!/usr/bin/env python3
"""Download a subset of LibriSpeech into <folder>/LibriSpeech, or its lexicon and LMs into <folder>, from OpenSLR."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora import lhotse_at_work
from espresso_ext.data.corpora.download import download_file
from espresso_ext.data.corpora.librispeech import SUBSETS, parts_of


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default="https://www.openslr.org/resources", help="OpenSLR, or a mirror of it")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--subset", choices=SUBSETS, help="the audio and transcripts")
    what.add_argument("--lm", help="the lexicon, the smallest LM, and this one")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.lm:
        for name in ("librispeech-lexicon.txt", "3-gram.pruned.3e-7.arpa.gz", args.lm):
            download_file(f"{args.url}/11/{name}", args.folder / name)
        return
    from lhotse.recipes import download_librispeech

    for part in parts_of(args.subset):
        archive = args.folder / f"{part}.tar.gz"
        remedy = f"Try again, after deleting {archive} if it is damaged, or give a copy's folder as --corpus-dir."
        with lhotse_at_work(f"cannot download {part} from {args.url}", remedy):
            corpus = download_librispeech(args.folder, part, base_url=args.url)
        archive.unlink(missing_ok=True)
        print(f"{corpus / part}: there")


if __name__ == "__main__":
    cli.run(main)
