#!/usr/bin/env python3
"""Download freely licensed English text, and write each source's short sentences as <text_dir>/<source>.txt.

  litbank   100 public-domain books from Project Gutenberg, as collected in LitBank (Bamman et al., CC BY 4.0)
  chilit    71 public-domain children's books from Project Gutenberg, as collected in CLiC (Mahlberg et al.)
  tatoeba   everyday sentences by the contributors of tatoeba.org (CC BY 2.0 FR), as selected for LASER's test sets
  pratham   children's stories by the authors of Pratham Books (CC BY 4.0), as collected by Global Storybooks

git fetches only these files, from a fixed commit of each repository.
"""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.download import fetch_once
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import write_lines

SOURCES = {
    "litbank": ("dbamman/litbank", "3e50db0ffc033d7ccbb94f4d88f6b99210328ed8", "original/*.txt"),
    "chilit": ("mahlberg-lab/corpora", "64b4590bb73c24ba8994bc23f700a36a1c78866c", "ChiLit/*.txt"),
    "tatoeba": ("facebookresearch/LASER", "74bc6ae7ffb7cba670fe0f428d0ede9f666fb821", "data/tatoeba/v1/*.eng"),
    "pratham": ("global-asp/pb-source", "9ea530dfb0011dd1cbaf42e6ffe74aa3ef5733ed", "en/0*.md"),
}
MIN_WORDS, MAX_WORDS = 3, 15
"""The corpus's own sentences are short, so short ones predict them best."""
# Quotation marks end a sentence too, which parts what a character says from `said Alice`.
SENTENCE_END = re.compile(r"""[.!?;:"\u201c\u201d\u2014\u2018]|--|(?<!\w)'|(?<=,)'""")


def check_out(url: str, commit: str, pattern: str, folder: Path) -> list[Path]:
    folder.mkdir()
    for command in (
        ["init"],
        ["remote", "add", "origin", url],
        ["sparse-checkout", "set", "--no-cone", f"/{pattern}"],
        ["fetch", "--depth=1", "--filter=blob:none", "origin", commit],
        ["checkout", commit],
    ):
        try:
            subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise EspressoError(
                f"cannot download {url}: {getattr(error, 'stderr', str(error)).strip()}",
                "Check that git 2.25 or later is installed and can reach it, and run the same command again.",
            ) from None
    return sorted(folder.glob(pattern))


def short_sentences(file: Path) -> Iterator[str]:
    """Those with digits or foreign letters are left out, since it is not clear how they are said."""
    text = file.read_text(encoding="utf-8", errors="replace").replace("_", "").replace("\u2019", "'")
    text = re.sub(r"\b(Mr|Mrs|Dr|St)\.", r"\1", text)
    is_wrapped = file.suffix == ".txt"
    for paragraph in re.split(r"\n\s*\n" if is_wrapped else r"\n", text):
        for sentence in SENTENCE_END.split(paragraph):
            words = re.findall(r"\w+(?:'\w+)*", sentence.lower())
            if MIN_WORDS <= len(words) <= MAX_WORDS and re.fullmatch(r"[a-z' ]+", line := " ".join(words)):
                yield line


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--url", default="https://github.com", help="GitHub, or a mirror of it")
    parser.add_argument("text_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        (work / "text").mkdir()
        for name, (repository, commit, pattern) in SOURCES.items():
            files = check_out(f"{args.url}/{repository}", commit, pattern, work / name)
            sentences = (sentence for file in files for sentence in short_sentences(file))
            write_lines(work / "text" / f"{name}.txt", dict.fromkeys(sentences))
        return work / "text"

    fetch_once(args.text_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
