"""Reading the tiers of a TextGrid, an ELAN file or subtitles."""

import codecs
import re
from pathlib import Path

from espresso_ext.importing.annotations.elan import elan_tiers
from espresso_ext.importing.annotations.subtitles import subtitle_tiers
from espresso_ext.importing.annotations.textgrid import SAVE_AS_TEXT, textgrid_tiers
from espresso_ext.importing.annotations.tiers import Tier
from espresso_ext.runtime.errors import EspressoError


def read_tiers(file: Path, media: Path | None = None) -> list[Tier]:
    """The tiers that have labelled intervals, in the format that the suffix names. Their times are not checked.

    An ELAN file may link to `media` with an offset, which is then added to its times.
    """
    suffix = file.suffix.lower()
    if suffix == ".eaf":
        tiers = elan_tiers(file, media)
    elif suffix == ".textgrid":
        tiers = textgrid_tiers(file, _text(file))
    else:
        tiers = subtitle_tiers(file, _text(file))
    return [tier for tier in tiers if tier.intervals]


def _text(file: Path) -> str:
    content = file.read_bytes()
    if content.startswith(b"ooBinaryFile"):
        raise EspressoError(f"{file} is a binary TextGrid.", SAVE_AS_TEXT)
    try:
        text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE) else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        problem = f"{file} holds NUL, or is neither UTF-8 nor UTF-16 with a byte order mark."
        raise EspressoError(problem, "Save it as UTF-8 text.")
    return re.sub(r"\r+\n|\r", "\n", text)
