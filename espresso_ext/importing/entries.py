"""What the readers of all layouts share: an entry for each utterance, the options, and finding the audio."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import Audio

READER_VERSION = 3
"""Among the settings of the steps that read a corpus. Raise it when the same corpus would be read differently."""
AUDIO_NAME = re.compile(
    r"(?i)\.(3gp|aac|ac3|aiff?|aifc|amr|ape|au|caf|flac|m4[ab]|mk[av]|mov|mp[234]|og[ag]|opus|sph|spx|tta|w64|wav|webm|wma|wv)$"
)
_SET_NAMES = {"train": "train(ing)?", "dev": "dev(el|elopment)?|val(id|idation)?", "test": "test(ing)?|eval(uation)?"}


@dataclass
class Entry:
    """One utterance as the corpus describes it, or what is wrong with that description."""

    where: str  # The file and line, for messages.
    audio: Audio | None = None  # Its `utterance` is the corpus's own id, or empty.
    text: str | None = None
    speaker: str | None = None
    split: str | None = None
    recording: str | None = None
    samples: int | None = None  # The length that the corpus states, in samples or in seconds.
    seconds: float | None = None
    is_prepared: bool = False  # It comes from a speech toolkit, so its id and text are kept as they are.
    problem: str | None = None
    listed_in: tuple[str, ...] = ()  # The path of its list within the corpus, if there are several lists.
    extras: dict[str, str] = field(default_factory=dict)  # Its values in other Kaldi tables, such as spk2age.
    columns: dict[str, Any] = field(default_factory=dict)  # A dataset's values that have no role, such as gender.
    keeps_id: bool = False  # Other steps read the same corpus, and must agree with the importer on its ids.


@dataclass
class Reading:
    """The user's options for the readers, and the readers' account of what they took and ignored."""

    columns: dict[str, str] = field(default_factory=dict)
    audio_dir: Path | None = None
    ignore_columns: Iterable[str] = ()
    folder_splits: bool | None = None
    tiers: Sequence[str] = ()  # The patterns of --tier.
    no_text: bool = False
    report: dict[str, list[str]] = field(default_factory=dict)
    used: set[Path] = field(default_factory=set)  # The lists and transcripts that were read.
    tiers_left_out: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    def note(self, topic: str, text: str) -> None:
        if text not in self.report.setdefault(topic, []):
            self.report[topic].append(text)

    def note_columns(self, columns: dict[str, str], names: Iterable[str]) -> None:
        self.note("columns", ", ".join(f"{name} for the {role}" for role, name in columns.items()))
        if unused := [name for name in names if name not in columns.values()]:
            self.note("ignored", f"the columns {', '.join(unused)}")

    def find_root(self, names: Iterable[str], candidates: Iterable[Path]) -> Path:
        """The folder where a list's relative paths start: --audio-dir, or the candidate that has most of the files."""
        relative = [name for name in names if name and not Path(name).is_absolute()][:200]
        root = self.audio_dir or max(candidates, key=lambda root: sum(bool(find_file(root, name)) for name in relative))
        if relative:
            self.note("audio", f"paths start from {root.absolute()}")
        return root.absolute()


def find_file(root: Path, name: str) -> Path | None:
    """The file as it is named, or with Windows' slashes, in another Unicode form, or with an audio suffix added."""
    slashed = name.replace("\\", "/")
    spellings = [name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    spellings += [slashed + suffix for suffix in (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")]
    return next((root / each for each in spellings if os.path.isfile(root / each)), None)  # noqa: PTH113 (never raises)


def below_common_folder(folders: list[Path]) -> list[tuple[str, ...]]:
    """The names in each folder's path, without those that all the paths begin with, such as /home/dev."""
    root = os.path.commonpath([Path("/", each) for each in folders] or [Path("/")])
    return [Path("/", each).relative_to(root).parts for each in folders]


def set_named(name: str) -> str | None:
    """`train` for train-clean-100.tsv or an4_train, and so on. None if the name has no set in it, or several."""
    found = [each for each, words in _SET_NAMES.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower())]
    return found[0] if len(found) == 1 else None
