#!/usr/bin/env python3
"""Download speechocean762 (Zhang et al., 2021, CC BY 4.0) from OpenSLR."""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.download import download_tar, fetch_once
from espresso_ext.runtime.errors import EspressoError


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--url", default="https://www.openslr.org/resources/101/speechocean762.tar.gz", help="its archive"
    )
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        download_tar(args.url, work, args.corpus_dir.parent / "speechocean762.tar.gz")
        if not (audio := next(work.glob("*/WAVE"), None)):
            raise EspressoError(f"{args.url} has no folder with WAVE in it.", "Give speechocean762's archive as --url.")
        return audio.parent

    fetch_once(args.corpus_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
