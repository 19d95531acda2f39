#!/usr/bin/env python3
"""Download AN4 from Carnegie Mellon University's repository."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.download import download_tar, fetch_once


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default="https://github.com/cmusphinx/an4/archive/HEAD.tar.gz", help="its archive")
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        download_tar(args.url, work)
        return next(work.iterdir())  # The archive's one folder is named for its commit.

    fetch_once(args.corpus_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
