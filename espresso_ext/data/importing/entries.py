"""What every reader gives: an entry for each utterance, whether sound or not."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from espresso_ext.data.audio import Audio

_SET_NAMES = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation",
    "test": "test|testing|eval|evaluation",
}


@dataclass
class Entry:
    where: str
    """The file and line, or the recording, that the user would mend."""
    audio: Audio | None = None
    """Its `utterance` is the id that the corpus gives it, or empty."""
    text: str | None = None
    speaker: str | None = None
    split: str | None = None
    recording: str | None = None
    samples: int | None = None
    seconds: float | None = None
    """Both as a list states them."""
    is_prepared: bool = False
    """It comes from a speech toolkit, so its id and text are as its owner wants them."""
    problem: str | None = None


@dataclass
class Reading:
    """The user's options, and what the readers have to say of their own choices."""

    columns: dict[str, str] = field(default_factory=dict)
    audio_dir: Path | None = None
    speakers_from: str = "the corpus's own list"
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def set_named(name: str) -> str | None:
    """`train` for train-clean-100.tsv or an4_train, and so on. None if it names no set, or several."""
    found = [each for each, words in _SET_NAMES.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower())]
    return found[0] if len(found) == 1 else None
