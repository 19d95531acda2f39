#!/usr/bin/env python3
"""Get the Czech dialogue of the game Fish Fillets NG (GPL-2) from Debian, as a folder that --corpus-dir reads.

It checks the template's defaults on a second language. Each line is `<speaker>/<level>-<name>.ogg`, with its subtitle
in a `.txt` beside it. A speaker is a style of subtitles: `small` and `big` are the two fish, and the rest are minor
characters.
"""

import re
import shutil
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora.debian import unpack_packages
from espresso_ext.data.corpora.download import fetch_once
from espresso_ext.runtime.errors import EspressoError, some, warn

PACKAGES = ["fillets-ng-data", "fillets-ng-data-cs"]
STRING = r'\s*"((?:[^"\\]|\\.)*)"\s*'
SUBTITLE = re.compile(rf"dialogId\({STRING},{STRING},{STRING}\)\s*dialogStr\({STRING}\)")


def arrange(game: Path, corpus: Path) -> None:
    subtitles = {
        (script.parent.name, name): (font.removeprefix("font_"), re.sub(r"\\(.)", r"\1", text))
        for script in sorted(game.glob("script/*/*dialogs_cs.lua"))
        for name, font, _, text in SUBTITLE.findall(script.read_text(encoding="utf-8"))
    }
    left_out = []
    for recording in sorted(game.glob("sound/**/cs/*.ogg")):
        level = recording.relative_to(game / "sound").parts[0]
        speaker, text = subtitles.get((level, recording.stem), ("", ""))
        if not text or "%1" in text or speaker == "both":  # The game puts a number in place of %1.
            left_out.append(f"{level}/{recording.name}")
            continue
        (corpus / speaker).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(recording, corpus / speaker / f"{level}-{recording.name}")
        (corpus / speaker / f"{level}-{recording.stem}.txt").write_text(text + "\n", encoding="utf-8")
    warn(f"left out {len(left_out)} recordings that have no subtitle of their own, or two voices: {some(left_out, 3)}.")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("corpus_dir", type=Path)
    args = parser.parse_args()

    def fetch(work: Path) -> Path:
        if not unpack_packages(PACKAGES, work):
            raise EspressoError(f"cannot get {' and '.join(PACKAGES)} without apt.", "Run this on Debian or Ubuntu.")
        arrange(work / "usr/share/games/fillets-ng", work / "corpus")
        return work / "corpus"

    fetch_once(args.corpus_dir, fetch)


if __name__ == "__main__":
    cli.run(main)
