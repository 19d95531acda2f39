#!/usr/bin/env python3
"""Get the recordings of Festival's Russian voice: from Debian's package where apt has it, else from their publisher.

Nothing is installed, and root is not needed.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.debian import unpack_packages
from espresso_ext.data.corpora.download import download_tar, fetch_once
from espresso_ext.runtime.errors import EspressoError

VOICE = "msu_ru_nsh_clunits"
URL = f"https://downloads.sourceforge.net/project/festlang.berlios/{VOICE}-0.5.tar.bz2"


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default=URL, help="the publisher's archive")
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        corpus = work / "usr/share/festival/voices/russian" / VOICE
        if unpack_packages(["festvox-ru"], work):
            (work / "usr/share/doc/festvox-ru/copyright").rename(corpus / "copyright")
        else:
            download_tar(args.url, corpus.parent)
        if not corpus.is_dir():
            raise EspressoError(f"the download has no folder {VOICE}.", "Give that voice's folder as --corpus-dir.")
        return corpus

    fetch_once(args.corpus_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
