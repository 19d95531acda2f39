#!/usr/bin/env python3
"""Get Asterisk's English prompts: from Debian's packages where apt has them, else from their publisher.

Nothing is installed, and root is not needed.
"""

import gzip
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.debian import unpack_packages
from espresso_ext.data.corpora.download import download_tar, fetch_once

PACKAGES = ["asterisk-core-sounds-en", "asterisk-core-sounds-en-wav"]
URL = "https://downloads.asterisk.org/pub/telephony/sounds/releases/asterisk-core-sounds-en-wav-1.6.1.tar.gz"


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default=URL, help="the publisher's archive")
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        corpus, doc = work / "usr/share/asterisk/sounds/en_US_f_Allison", work / "usr/share/doc" / PACKAGES[0]
        if unpack_packages(PACKAGES, work):
            (corpus / "core-sounds-en.txt").write_bytes(gzip.decompress((doc / "core-sounds-en.txt.gz").read_bytes()))
            (doc / "copyright").rename(corpus / "copyright")
        else:
            download_tar(args.url, corpus)
        return corpus

    fetch_once(args.corpus_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
