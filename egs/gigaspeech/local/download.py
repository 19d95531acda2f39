#!/usr/bin/env python3
"""Download a subset of GigaSpeech with its DEV and TEST sets. The password is read from $GIGASPEECH_PASSWORD.

Each archive is kept three times: encrypted (.tgz.aes), decrypted (.tgz) and unpacked. The first two can be deleted
once this script has ended.
"""

import os
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora import lhotse_at_work
from espresso_ext.data.corpora.gigaspeech import SUBSETS
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.extras import require_library

TERMS = """GigaSpeech is for non-commercial research and education only, and its publishers do not own the audio.
Apply with the form at https://github.com/SpeechColab/GigaSpeech, and they send a password, on those terms.
Then set GIGASPEECH_PASSWORD, or give your copy's folder, the one with GigaSpeech.json, as --corpus-dir."""


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--subset", choices=SUBSETS, default="XS", help="the training set")
    parser.add_argument(
        "--host", choices=["tsinghua", "speechocean", "magicdata"], default="tsinghua", help="the mirror"
    )
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()
    parts = [part for part in (args.subset, "DEV", "TEST") if not (args.corpus_dir / f".has_{part}").exists()]
    if parts and not os.environ.get("GIGASPEECH_PASSWORD"):
        raise EspressoError("GigaSpeech cannot be downloaded without a password.", TERMS)
    for part in parts:
        from lhotse.recipes import download_gigaspeech

        require_library("speechcolab")
        with lhotse_at_work(f"cannot download {part} from {args.host}", "Check the password, and run this again."):
            download_gigaspeech(os.environ["GIGASPEECH_PASSWORD"], args.corpus_dir, part, args.host)
        (args.corpus_dir / f".has_{part}").touch()  # Otherwise each run would decrypt and unpack it again.
    print(f"{args.corpus_dir}: there")


if __name__ == "__main__":
    cli.run(main)
