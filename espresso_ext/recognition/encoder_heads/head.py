"""What the ways to transcribe have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.checkpoints.hub import fetch_more
from espresso_ext.encoders.feature_source import FeatureSource


class CannotTranscribe(Exception):
    """The model gives only features. The message completes "It cannot transcribe, since..."."""


class Transcript(NamedTuple):
    text: str
    note: str | None = None
    """What went wrong in this utterance, for a warning."""


@dataclass(frozen=True)
class Head(ABC):
    """The part of a pretrained model that turns its encoder's output into text. It is cheap to make and to pickle."""

    files: dict[str, Path]
    """The files that it reads besides the weights, by name."""

    def settings(self) -> dict[str, Any]:
        """Its own settings that affect the transcripts."""
        return {}

    @abstractmethod
    def transcribe(
        self, source: FeatureSource, audio: Mapping[str, Audio], choice: Path, shards: Sequence[list[str]]
    ) -> Iterator[Transcript]:
        """A transcript for each utterance of `shards`, in order. The jobs agree on a precision in the file `choice`."""


def find_files(checkpoint: Checkpoint, *names: str) -> dict[str, Path]:
    """Those of these files that the model has. A hub model's are downloaded."""
    folder = checkpoint.files[0].parent
    if not Path(checkpoint.name).is_absolute():
        fetch_more(checkpoint.name, folder, names)
    return {name: folder / name for name in names if (folder / name).exists()}
