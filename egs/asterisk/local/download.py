#!/usr/bin/env python3
"""Get Asterisk's English prompts: from Debian's packages where apt has them, else from their publisher.

Nothing is installed, and root is not needed.
"""

import getpass
import shutil
import subprocess
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.download import download_tar, fetch_once
from espresso_ext.runtime.errors import warn

PACKAGES = ["asterisk-core-sounds-en", "asterisk-core-sounds-en-wav"]
URL = "https://downloads.asterisk.org/pub/telephony/sounds/releases/asterisk-core-sounds-en-wav-1.6.1.tar.gz"


def from_debian(work: Path, corpus: Path) -> None:
    """apt gets its own package lists and cache: the system's may be absent, and only root can update them."""
    (work / "lists/partial").mkdir(parents=True)
    options = {"Dir::State::Lists": work / "lists", "Dir::Cache": work, "APT::Sandbox::User": getpass.getuser()}
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], capture_output=True)  # It fails if any source is down; the rest may be enough.
    subprocess.run([*apt, "download", *PACKAGES], cwd=work, capture_output=True, text=True, check=True)
    for package in work.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, work], capture_output=True, text=True, check=True)
    (work / "usr/share/asterisk/sounds/en_US_f_Allison").rename(corpus)
    for name in ("core-sounds-en.txt.gz", "copyright"):
        (work / "usr/share/doc/asterisk-core-sounds-en" / name).rename(corpus / name)
    subprocess.run(["gunzip", corpus / "core-sounds-en.txt.gz"], capture_output=True, text=True, check=True)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default=URL, help="the publisher's archive")
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        corpus = work.absolute() / "corpus"
        if shutil.which("apt-get") and shutil.which("dpkg-deb"):
            try:
                from_debian(work.absolute(), corpus)
                return corpus
            except subprocess.CalledProcessError as error:
                warn(f"apt did not give the prompts, so trying their publisher:\n{error.stderr.strip()}")
        download_tar(args.url, corpus)
        return corpus

    fetch_once(args.corpus_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
